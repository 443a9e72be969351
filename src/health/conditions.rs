//! An object's `status.conditions`.

use serde_json::Value;

use super::{Status, Verdict, text};

#[derive(Clone, Copy)]
pub struct Conditions<'a>(&'a [Value]);

#[derive(Clone, Copy)]
pub struct Condition<'a> {
    pub kind: &'a str,
    pub status: &'a str,
    pub reason: &'a str,
    pub message: &'a str,
}

impl<'a> Conditions<'a> {
    /// Conditions of the wrong shape make the object `Unknown`.
    pub fn of(object: &'a Value) -> Result<Self, Verdict> {
        let unreadable = |reason| Err(Verdict::new(Status::Unknown, reason));
        if !is_object_or_null(&object["status"]) {
            return unreadable("status is not an object");
        }
        match &object["status"]["conditions"] {
            Value::Null => Ok(Self(&[])),
            Value::Array(list) if list.iter().all(is_well_formed) => Ok(Self(list)),
            _ => unreadable("status.conditions is not a list of conditions"),
        }
    }

    pub fn iter(self) -> impl Iterator<Item = Condition<'a>> {
        self.0.iter().map(|condition| Condition {
            kind: text(&condition["type"]),
            status: text(&condition["status"]),
            reason: text(&condition["reason"]),
            message: text(&condition["message"]),
        })
    }

    pub fn find(self, kind: &str, status: &str) -> Option<Condition<'a>> {
        self.iter().find(|condition| condition.kind == kind && condition.status == status)
    }

    /// The verdict of whichever of two conditions is true, and comes first if both are.
    pub fn first_true(self, outcomes: [(&str, Status); 2]) -> Option<Verdict> {
        self.iter().filter(|condition| condition.status == "True").find_map(|condition| {
            let (_, status) = outcomes.iter().find(|(kind, _)| *kind == condition.kind)?;
            Some(condition.verdict(*status))
        })
    }
}

impl Condition<'_> {
    /// Explains `status` with the most that the condition says.
    pub fn verdict(self, status: Status) -> Verdict {
        let Self { kind, status: value, reason, message } = self;
        let verdict = match (status, reason, message) {
            (Status::Current, ..) => return Verdict::CURRENT,
            (_, "", "") => Verdict::new(status, format!("{kind} is {value}")),
            (_, _, "") => Verdict::new(status, format!("{kind} is {value}: {reason}")),
            _ => Verdict::new(status, message),
        };
        verdict.caused_by(reason, message)
    }
}

fn is_object_or_null(value: &Value) -> bool {
    value.is_object() || value.is_null()
}

fn is_well_formed(condition: &Value) -> bool {
    let is_text = |field| matches!(condition[field], Value::String(_) | Value::Null);
    is_object_or_null(condition) && ["type", "status", "reason", "message"].into_iter().all(is_text)
}
