//! Logs on standard error. The JSON form has the flat fields that `flux logs` reads.

use std::fmt;
use std::io::{self, IsTerminal};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Map, Value};
use tracing::field::Field;
use tracing::{Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{JsonFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormattedFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::redact;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Encoding {
    Json,
    Console,
}

pub fn start(level: Level, encoding: Encoding) {
    // Only our own lines: libraries log request and response bodies, which may hold Secrets.
    let logs =
        tracing_subscriber::registry().with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), level));
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr);
    match encoding {
        Encoding::Json => logs.with(lines.fmt_fields(JsonFields::new()).event_format(FlatJson)).init(),
        Encoding::Console => logs
            .with(lines.with_writer(|| MaskedStderr).with_target(false).with_ansi(io::stderr().is_terminal()))
            .init(),
    }
}

/// Is given a whole line at a time. JSON is masked field by field instead, so that it stays JSON.
struct MaskedStderr;

impl io::Write for MaskedStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(redact::outgoing(&String::from_utf8_lossy(line)).as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

struct FlatJson;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for FlatJson {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, JsonFields>,
        mut out: Writer<'_>,
        event: &tracing::Event<'_>,
    ) -> fmt::Result {
        let mut line = Line::default();
        line.0.insert("ts".into(), format!("{:.3}", Timestamp::now()).into());
        line.0.insert("level".into(), event.metadata().level().as_str().to_lowercase().into());
        for span in context.event_scope().into_iter().flat_map(|scope| scope.from_root()) {
            if let Some(fields) = span.extensions().get::<FormattedFields<JsonFields>>() {
                line.0.extend(serde_json::from_str::<Map<_, _>>(fields).unwrap_or_default());
            }
        }
        event.record(&mut line);
        writeln!(out, "{}", Value::Object(line.0))
    }
}

#[derive(Default)]
struct Line(Map<String, Value>);

impl tracing::field::Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        let name = if field.name() == "message" { "msg" } else { field.name() };
        self.0.insert(name.into(), redact::outgoing(value).into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
