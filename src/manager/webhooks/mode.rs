//! Which half of an operator a process is.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    Watchers,
    Webhooks,
    #[default]
    Both,
}

impl Mode {
    pub fn has_watchers(self) -> bool {
        self != Self::Webhooks
    }

    pub fn has_webhooks(self) -> bool {
        self != Self::Watchers
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "watchers" => Ok(Self::Watchers),
            "webhooks" => Ok(Self::Webhooks),
            "both" => Ok(Self::Both),
            _ => Err(format!("{text:?} is not watchers, webhooks or both")),
        }
    }
}
