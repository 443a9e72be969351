//! The limit on open files. Each watch holds a socket and each artifact a file.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Go programs do this unasked, so container runtimes may leave the soft limit at 1,024.
pub fn allow_as_many_as_permitted() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "Cannot raise the limit on open files");
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_soft_limit_rises_to_the_hard_one() {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum.map(|most| most - 1), maximum }).unwrap();
        allow_as_many_as_permitted();
        assert_eq!(getrlimit(Resource::Nofile).current, maximum);
    }
}
