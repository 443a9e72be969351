//! The custom resources that Lockstep serves or reads.
