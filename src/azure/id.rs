//! The parts of an ARM URL. Each is checked when it is made, so that none can aim a request at
//! another resource.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

const LONGEST_NAME: usize = 260;
const LONGEST_GROUP_NAME: usize = 90;
const GROUP_TYPE: &str = "Microsoft.Resources/resourceGroups";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} {fault}")]
pub struct Invalid {
    text: String,
    fault: String,
}

fn require(holds: bool, text: &str, fault: &str) -> Result<(), Invalid> {
    holds.then_some(()).ok_or_else(|| Invalid { text: text.into(), fault: fault.into() })
}

/// A string that matches a pattern.
macro_rules! word {
    ($(#[$doc:meta])* $name:ident, $pattern:literal, $fault:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(String);

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                static PATTERN: LazyLock<Regex> =
                    LazyLock::new(|| Regex::new($pattern).expect("the pattern is valid"));
                require(PATTERN.is_match(text), text, $fault).map(|()| Self(text.into()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

word!(Subscription, "^[A-Za-z0-9][A-Za-z0-9-]*$", "is not a subscription id");
word!(
    ApiVersion,
    r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([-.][A-Za-z0-9]+)*$",
    "is not an API version like 2020-11-01 or 2020-11-01-preview"
);
word!(
    /// It is repeated on every sync, so it must be one of those that change nothing.
    Action,
    "^list[A-Za-z]*$",
    "is not an action that only reads: it must start with \"list\" and hold only letters"
);
word!(Provider, r"^[A-Za-z0-9]+(\.[A-Za-z0-9]+)+$", "is not a provider like Microsoft.Network");
word!(
    ResourceType,
    r"^[A-Za-z0-9]+(\.[A-Za-z0-9]+)+(/[A-Za-z0-9][A-Za-z0-9_-]*)+$",
    "is not a resource type like Microsoft.Network/virtualNetworks"
);

impl ResourceType {
    pub fn is(&self, other: &str) -> bool {
        self.0.eq_ignore_ascii_case(other)
    }

    pub fn is_group(&self) -> bool {
        self.is(GROUP_TYPE)
    }

    /// The type that a nested type is in, and its own last segment.
    fn nesting(&self) -> Option<(&str, &str)> {
        self.0.rsplit_once('/').filter(|(parent, _)| parent.contains('/'))
    }
}

/// The last segment of an id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(String);

impl Name {
    pub fn of_resource(text: &str) -> Result<Self, Invalid> {
        let is_forbidden = |c: char| c.is_control() || r"<>%&:\?/#".contains(c);
        require(text.chars().count() <= LONGEST_NAME, text, "is longer than 260 characters")?;
        require(
            !text.contains(is_forbidden),
            text,
            r"holds a control character or one of < > % & : \ ? / #",
        )?;
        // A server may trim such a segment away, and act on the parent.
        require(
            text.contains(|c: char| c != '.' && !c.is_whitespace()),
            text,
            "is empty, or only dots and spaces",
        )?;
        Ok(Self(text.into()))
    }

    pub fn of_group(text: &str) -> Result<Self, Invalid> {
        let is_allowed = |c: char| c.is_alphanumeric() || "-_().".contains(c);
        require(text.chars().count() <= LONGEST_GROUP_NAME, text, "is longer than 90 characters")?;
        require(text.chars().all(is_allowed), text, "holds more than letters, digits and - _ ( ) .")?;
        require(!text.ends_with('.'), text, "ends in a dot")?;
        Self::of_resource(text)
    }
}

/// A subscription, a resource group, or a resource in either. Ids compare without regard to case.
#[derive(Clone, Debug)]
pub struct ResourceId {
    subscription: Subscription,
    text: String,
    /// `None` for a subscription.
    kind: Option<ResourceType>,
    /// The length of the id of the outermost resource that this one is, or is nested in.
    family: Option<usize>,
}

impl ResourceId {
    pub fn of_subscription(subscription: Subscription) -> Self {
        Self { text: format!("/subscriptions/{subscription}"), subscription, kind: None, family: None }
    }

    pub fn of_group(subscription: Subscription, name: &Name) -> Self {
        let text = format!("/subscriptions/{subscription}/resourceGroups/{}", name.0);
        Self { subscription, text, kind: Some(ResourceType(GROUP_TYPE.into())), family: None }
    }

    pub fn child(&self, kind: &ResourceType, name: &Name) -> Result<Self, Invalid> {
        // It would start another type, in the eyes of ARM.
        let is_keyword = |segment: &str| segment.eq_ignore_ascii_case("providers");
        require(!kind.0.split('/').any(is_keyword), &kind.0, "has a segment named providers")?;
        let (text, family) = match kind.nesting() {
            None => (format!("{self}/providers/{kind}/{}", name.0), None),
            Some((parent, last)) => {
                let fits = self.family.is_some() && self.kind.as_ref().is_some_and(|own| own.is(parent));
                require(fits, &self.text, &format!("is not a {parent}, so it cannot hold a {kind}"))?;
                (format!("{self}/{last}/{}", name.0), self.family)
            }
        };
        let (subscription, family) = (self.subscription.clone(), family.or(Some(text.len())));
        Ok(Self { subscription, text, kind: Some(kind.clone()), family })
    }

    pub fn kind(&self) -> Option<&ResourceType> {
        self.kind.as_ref()
    }

    pub fn is_named(&self, name: &Name) -> bool {
        self.segments().last().is_some_and(|own| own.to_lowercase() == name.0.to_lowercase())
    }

    pub fn is_in(&self, subscription: &Subscription) -> bool {
        self.subscription.0.eq_ignore_ascii_case(&subscription.0)
    }

    /// The same for a resource and all that is nested in it. Groups have none.
    pub fn family(&self) -> Option<String> {
        self.family.map(|end| self.text[..end].to_lowercase())
    }

    pub(super) fn segments(&self) -> impl Iterator<Item = &str> {
        self.text.split('/').skip(1)
    }
}

impl FromStr for ResourceId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let fault = "is not an id like /subscriptions/ID/resourceGroups/NAME/providers/PROVIDER/TYPE/NAME";
        let malformed = || Invalid { text: text.into(), fault: fault.into() };
        let is = str::eq_ignore_ascii_case;
        let segments = Vec::from_iter(text.split('/'));
        let (mut id, mut rest) = match segments[..] {
            ["", root, subscription, groups, name, ref rest @ ..]
                if is(root, "subscriptions") && is(groups, "resourceGroups") =>
            {
                (Self::of_group(subscription.parse()?, &Name::of_group(name)?), rest)
            }
            ["", root, subscription, ref rest @ ..] if is(root, "subscriptions") => {
                (Self::of_subscription(subscription.parse()?), rest)
            }
            _ => return Err(malformed()),
        };
        loop {
            let (kind, name, tail) = match (rest, &id.kind) {
                ([], _) => return Ok(id),
                ([keyword, provider, kind, name, tail @ ..], _) if is(keyword, "providers") => {
                    (format!("{provider}/{kind}"), name, tail)
                }
                ([kind, name, tail @ ..], Some(parent)) if id.family.is_some() => {
                    (format!("{parent}/{kind}"), name, tail)
                }
                _ => return Err(malformed()),
            };
            (id, rest) = (id.child(&kind.parse()?, &Name::of_resource(name)?)?, tail);
        }
    }
}

impl PartialEq for ResourceId {
    fn eq(&self, other: &Self) -> bool {
        self.text.to_lowercase() == other.text.to_lowercase()
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const GROUP: &str = "/subscriptions/s/resourceGroups/g";
    const NETWORK: &str = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/n";

    fn child(owner: &str, kind: &str, name: &str) -> Result<ResourceId, Invalid> {
        owner.parse::<ResourceId>()?.child(&kind.parse()?, &Name::of_resource(name)?)
    }

    #[test]
    fn a_nested_type_joins_its_parents_family_and_an_extension_starts_its_own() {
        let subnet = child(NETWORK, "microsoft.network/VIRTUALNETWORKS/subnets", "a").unwrap();
        assert_eq!(subnet.to_string(), format!("{NETWORK}/subnets/a"));
        assert_eq!(subnet.family(), Some(NETWORK.to_lowercase()));
        for owner in ["/subscriptions/s", GROUP, NETWORK] {
            let lock = child(owner, "Microsoft.Authorization/locks", "a").unwrap();
            assert_eq!(lock.to_string(), format!("{owner}/providers/Microsoft.Authorization/locks/a"));
            assert_eq!(lock.family(), Some(lock.to_string().to_lowercase()));
        }
        assert!(child(GROUP, "Microsoft.Network/virtualNetworks/subnets", "a").is_err());
        assert!(child(NETWORK, "Microsoft.Network/routeTables/routes", "a").is_err());
        assert_eq!(NETWORK.parse::<ResourceId>(), NETWORK.to_uppercase().parse());
    }

    #[test]
    fn nothing_that_could_reach_another_resource_is_accepted() {
        for name in ["", ".", "..", " ", ". ", "a/b", "a?b", "a#", "%2e%2e", "a\\b", "a\n", &"x".repeat(261)]
        {
            assert!(Name::of_resource(name).is_err(), "{name:?}");
        }
        for name in ["", "a.", "a b", &"x".repeat(91)] {
            assert!(Name::of_group(name).is_err(), "{name:?}");
        }
        for tail in ["/", "/..", "/a/b", "/providers/A.B", "/providers/A.B/c", "/providers/A.B/c/..", "?a"] {
            assert!(format!("{GROUP}{tail}").parse::<ResourceId>().is_err(), "{tail}");
        }
        for id in ["", "/", "subscriptions/s", "/subscriptions/..", "/providers/A.B/c/d"] {
            assert!(id.parse::<ResourceId>().is_err(), "{id}");
        }
        for kind in ["A.B", "AB/c", "A.B/c/", "A.B/../c", "A.B/c?d", "A.B/providers", "A.B/c\n"] {
            assert!(child(GROUP, kind, "a").is_err(), "{kind}");
        }
        assert!("2020-01-01&x=y".parse::<ApiVersion>().is_err());
        for action in ["regenerateKey", "listKeys/../stop", "list-keys", "ListKeys"] {
            assert!(action.parse::<Action>().is_err(), "{action}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_accepted_name_is_one_more_segment_and_reads_back(name in "[a-cÉİ./%# ?]{0,4}|providers") {
            if let Ok(id) = child(NETWORK, "Microsoft.Network/virtualNetworks/subnets", &name) {
                prop_assert_eq!(id.segments().skip(9).collect::<Vec<_>>(), [&name]);
                let read: ResourceId = id.to_string().parse().unwrap();
                prop_assert_eq!((read.kind(), read.family()), (id.kind(), id.family()));
            }
        }
    }
}
