use std::fmt::Debug;
use std::time::{Duration, Instant};

/// Generous, because it only decides how soon a failing test ends.
const DEADLINE: Duration = Duration::from_secs(90);

/// What a check may return: `bool`, `Option`, or a `Result` whose last error is shown on failure.
pub trait Outcome {
    type Value;
    fn into_result(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();
    fn into_result(self) -> Result<(), String> {
        self.then_some(()).into_result()
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: Debug> Outcome for Result<T, E> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.map_err(|error| format!("; last seen: {error:#?}"))
    }
}

/// Repeats `check` until it succeeds, and returns what it found.
pub async fn eventually<O: Outcome>(description: &str, mut check: impl AsyncFnMut() -> O) -> O::Value {
    let start = Instant::now();
    loop {
        match check().await.into_result() {
            Ok(value) => return value,
            Err(seen) => assert!(start.elapsed() < DEADLINE, "timed out waiting for: {description}{seen}"),
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
