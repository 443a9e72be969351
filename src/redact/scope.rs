//! The secrets of the object that the current task reconciles.
//!
//! Log lines, events and conditions pass [`outgoing`] on their way out, so code that words a message
//! cannot forget to mask it.

use std::cell::RefCell;

use serde_json::Value;

use super::Secrets;

tokio::task_local! {
    static KNOWN: RefCell<Secrets>;
}

/// Outside a scope, nothing is learnt and nothing is masked.
pub fn scope<F: Future>(work: F) -> impl Future<Output = F::Output> {
    KNOWN.scope(RefCell::default(), work)
}

pub fn learn(secrets: &Secrets) {
    if !secrets.is_empty() {
        change(|known| known.add_all(secrets));
    }
}

/// A refusal may quote the live object, which can hold values from before this process started.
pub fn learn_from_live(desired: &Value, live: &Value) {
    change(|known| known.add_from_live(desired, live));
}

/// For when no live object holds an earlier value any more.
pub fn forget_all_but(secrets: &Secrets) {
    change(|known| *known = Secrets::default());
    learn(secrets);
}

/// Masks every secret. For the words of a server or of another controller, which may quote any field.
pub fn quoted(text: &str) -> String {
    masked(text, |known| known.mask(without_pod_diff(text)))
}

/// Masks the secrets that cannot be in the text by chance. For any text.
pub fn outgoing(text: &str) -> String {
    masked(text, |known| known.mask_distinctive(text))
}

fn change(edit: impl FnOnce(&mut Secrets)) {
    let _ = KNOWN.try_with(|known| edit(&mut known.borrow_mut()));
}

fn masked(text: &str, mask: impl FnOnce(&Secrets) -> String) -> String {
    let masked = KNOWN.try_with(|known| Some(&*known.borrow()).filter(|known| !known.is_empty()).map(mask));
    masked.ok().flatten().unwrap_or_else(|| text.into())
}

/// The API server's refusal to change a Pod ends in a diff, which may show a value in pieces.
fn without_pod_diff(message: &str) -> &str {
    let diff = message.find("pod updates may not change").and_then(|at| Some(at + message[at..].find('\n')?));
    &message[..diff.unwrap_or(message.len())]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secrets(values: Value) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add(&values);
        secrets
    }

    #[tokio::test]
    async fn a_replaced_secret_stays_masked_until_it_is_forgotten_and_only_in_its_scope() {
        scope(async {
            learn(&secrets(json!("canary")));
            learn(&secrets(json!("second")));
            assert_eq!(quoted("canary, second"), "***, ***");
            assert_eq!(scope(async { quoted("canary") }).await, "canary");
            forget_all_but(&secrets(json!("second")));
            assert_eq!(quoted("canary, second"), "canary, ***");
        })
        .await;
    }

    #[tokio::test]
    async fn our_own_words_keep_short_values_and_names_that_git_shows() {
        scope(async {
            let mut known = secrets(json!(["1", "cG9zdGdyZXM=", "canary"]));
            known.add_public("Service/db/postgres-read".into());
            learn(&known);
            let text = "Service/db/postgres-read and Secret/db/tls-canary; held: 1";
            assert_eq!(outgoing(text), "Service/db/postgres-read and Secret/db/tls-***; held: 1");
            assert_eq!(quoted("user postgres, pin 1"), "user ***, pin ***");
        })
        .await;
    }

    #[tokio::test]
    async fn a_live_value_is_secret_where_the_desired_one_is() {
        scope(async {
            learn(&secrets(json!("new")));
            let pod = |image, env: Value| json!({"kind": "Pod", "spec": {"image": image, "env": env}});
            learn_from_live(
                &pod("web:2", json!([{"value": "new"}, {"value": "plain"}])),
                &pod("web:1", json!([{"value": "plain"}, {"value": "old"}])),
            );
            learn_from_live(
                &Value::Null,
                &json!({"apiVersion": "v1", "kind": "Secret", "data": {"k": "Z29uZQ=="}}),
            );
            assert_eq!(quoted("old, gone, plain, web:1"), "***, ***, plain, web:1");
        })
        .await;
    }

    #[tokio::test]
    async fn the_diff_of_a_pod_is_dropped_if_there_are_secrets() {
        let refusal = "spec: Forbidden: pod updates may not change fields other than `image`";
        let message = format!("{refusal}\n- \"Value\": \"old\"");
        scope(async {
            assert_eq!(quoted(&message), message);
            learn(&secrets(json!("new")));
            assert_eq!(quoted(&message), refusal);
        })
        .await;
    }
}
