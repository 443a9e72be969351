//! Named time zones, as in `getHours('Europe/Paris')`. The library's tables are left out of the binary
//! because they slow down its start, so the timestamp is moved into the zone before the library sees it.

use std::sync::Arc;

use cel::common::ast::{CallExpr, Expr};
use cel::{Context, ExecutionError, IdedExpr};
use chrono::{DateTime, FixedOffset};
use jiff::tz::TimeZoneDatabase;

use super::tree::children;

/// No expression can spell this name.
const IN_ZONE: &str = "@inZone";

const GETTERS: &str = "getFullYear getMonth getDayOfYear getDayOfMonth getDate getDayOfWeek \
    getHours getMinutes getSeconds getMilliseconds";

/// Turns `time.getHours(zone)` into `@inZone(time, zone).getHours()`.
pub fn rewrite(node: &mut IdedExpr) {
    children(node).into_iter().for_each(rewrite);
    if let Expr::Call(CallExpr { func_name, target: Some(time), args }) = &mut node.expr
        && args.len() == 1
        && GETTERS.split(' ').any(|getter| getter == func_name)
    {
        let args = vec![std::mem::take(&mut **time), args.remove(0)];
        **time = IdedExpr {
            id: node.id,
            expr: Expr::Call(CallExpr { func_name: IN_ZONE.into(), target: None, args }),
        };
    }
}

pub fn install(context: &mut Context) -> Result<(), String> {
    let in_zone = |time: DateTime<FixedOffset>, zone: Arc<String>| {
        let offset =
            offset(&time, &zone).ok_or_else(|| ExecutionError::function_error("timezone", "unknown"));
        offset.map(|offset| cel::Value::Timestamp(time.with_timezone(&offset)))
    };
    context.add_function(IN_ZONE, in_zone).map_err(|error| error.to_string())
}

/// `zone` is an IANA name, an offset such as `-02:30`, or empty for UTC.
fn offset(time: &DateTime<FixedOffset>, zone: &str) -> Option<FixedOffset> {
    let seconds = match zone.split_once(':') {
        Some((hours, minutes)) => {
            let minutes = minutes.parse::<u8>().ok().filter(|minutes| *minutes < 60)?;
            let sign = if hours.starts_with('-') { -1 } else { 1 };
            i32::from(hours.parse::<i8>().ok()?) * 3600 + sign * i32::from(minutes) * 60
        }
        None if zone.is_empty() => 0,
        None => {
            let time = jiff::Timestamp::from_second(time.timestamp()).unwrap_or(jiff::Timestamp::MAX);
            TimeZoneDatabase::bundled().get(zone).ok()?.to_offset(time).seconds()
        }
    };
    FixedOffset::east_opt(seconds)
}
