//! The handle on whatever is syncing an RSync. Objects that were applied after the destroy had begun
//! would come back with no inventory to list them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::controllers::config_sync::Directory;

/// Shared by the finalizer and all that sync. RSyncs are known by their UID.
#[derive(Clone, Default)]
pub struct Syncers {
    gates: Arc<Mutex<HashMap<String, Weak<Gate>>>>,
    pub(in crate::controllers) directory: Directory,
}

#[derive(Default)]
struct Gate {
    stop: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    permits: usize,
    when_idle: Option<Box<dyn FnOnce() + Send>>,
}

/// The right to write an RSync's objects and inventory. The finalizer waits until it is dropped.
pub struct Permit(Arc<Gate>);

/// No permit is given out while this exists.
pub struct Stop(Arc<Gate>);

impl Syncers {
    /// `None` while the RSync is being finalized. Read the RSync after this call, and do not sync one
    /// that is being deleted: its finalization may be over.
    pub fn permit(&self, uid: &str) -> Option<Permit> {
        let gate = self.gate(uid);
        let mut state = gate.state.lock();
        (!gate.stop.is_cancelled()).then(|| {
            state.permits += 1;
            Permit(gate.clone())
        })
    }

    /// Tells the holders of permits to stop. `when_idle` is called as the last one is dropped.
    pub fn stop(&self, uid: &str, when_idle: impl FnOnce() + Send + 'static) -> Stop {
        let gate = self.gate(uid);
        let mut state = gate.state.lock();
        gate.stop.cancel();
        state.when_idle = Some(Box::new(when_idle));
        Stop(gate.clone())
    }

    fn gate(&self, uid: &str) -> Arc<Gate> {
        let mut gates = self.gates.lock();
        gates.get(uid).and_then(Weak::upgrade).unwrap_or_else(|| {
            let gate = Arc::default();
            gates.retain(|_, gate| gate.strong_count() > 0);
            gates.insert(uid.into(), Arc::downgrade(&gate));
            gate
        })
    }
}

impl Permit {
    /// Returns when the holder must finish its requests in flight, and drop the permit.
    pub async fn revoked(&self) {
        self.0.stop.cancelled().await;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.permits -= 1;
        if state.permits == 0
            && let Some(wake) = state.when_idle.take()
        {
            wake();
        }
    }
}

impl Stop {
    pub fn is_complete(&self) -> bool {
        self.0.state.lock().permits == 0
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_stop_is_complete_with_the_last_permit_and_admits_no_other() {
        let (syncers, woken) = (Syncers::default(), CancellationToken::new());
        let [sync, repair, unrelated] = ["a", "a", "b"].map(|uid| syncers.permit(uid).unwrap());
        let wake = woken.clone();
        let stop = syncers.stop("a", move || wake.cancel());
        assert!(sync.revoked().now_or_never().is_some() && unrelated.revoked().now_or_never().is_none());
        drop(sync);
        assert!(!stop.is_complete() && !woken.is_cancelled());
        drop(repair);
        assert!(stop.is_complete() && woken.is_cancelled());
        assert!(syncers.permit("a").is_none());
    }
}
