//! A safe view of libyaml's event stream. kustomize's parser descends from libyaml, and accepts
//! files that YAML 1.2 parsers refuse.
#![expect(unsafe_code, reason = "libyaml-rs has only a C-shaped API")]

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ops::Range;

use libyaml_rs as sys;

use super::Style;

pub enum Event<'a> {
    Scalar {
        anchor: Option<&'a [u8]>,
        tag: Option<&'a [u8]>,
        text: &'a str,
        style: Style,
    },
    Alias(&'a [u8]),
    Open {
        anchor: Option<&'a [u8]>,
        is_map: bool,
        flow: bool,
    },
    Close,
    /// The start of the stream or of a document.
    Start,
    DocumentEnd,
    StreamEnd,
}

pub struct Position {
    /// Counted from 0.
    pub line: usize,
    pub bytes: Range<usize>,
}

pub struct Failure {
    /// Counted from 0.
    pub line: usize,
    pub problem: String,
}

pub struct Parser<'input> {
    /// A raw allocation, because the parser holds a pointer to itself.
    raw: *mut sys::yaml_parser_t,
    /// Owns what the last `Event` borrows. All zeros is the valid "no event".
    event: MaybeUninit<sys::yaml_event_t>,
    input: &'input [u8],
}

impl<'input> Parser<'input> {
    pub fn new(input: &'input [u8]) -> Self {
        let raw = Box::into_raw(Box::<sys::yaml_parser_t>::new_uninit()).cast::<sys::yaml_parser_t>();
        // SAFETY: `raw` is an allocation of the right type that never moves, and `input` outlives
        // it. Initialising cannot fail: the crate aborts when it runs out of memory.
        unsafe {
            let _ = sys::yaml_parser_initialize(raw);
            sys::yaml_parser_set_input_string(raw, input.as_ptr(), input.len() as u64);
        }
        Self { raw, event: MaybeUninit::zeroed(), input }
    }

    pub fn next(&mut self) -> Result<(Event<'_>, Position), Failure> {
        // SAFETY: the parser is initialised and the event is always valid, since both calls zero it
        // first. The result borrows `self`, so it cannot outlive the event's deletion.
        unsafe {
            sys::yaml_event_delete(self.event.as_mut_ptr());
            if !sys::yaml_parser_parse(self.raw, self.event.as_mut_ptr()).ok {
                return Err(self.failure());
            }
            let event = self.event.assume_init_ref();
            let line = event.start_mark.line as usize;
            let bytes = event.start_mark.index as usize..event.end_mark.index as usize;
            match view(event) {
                Some(event) => Ok((event, Position { line, bytes })),
                None => Err(Failure { line, problem: "text is not UTF-8".into() }),
            }
        }
    }

    fn failure(&self) -> Failure {
        // SAFETY: the parser is initialised, and its messages are null or static C strings.
        let (parser, problem, context) = unsafe {
            let parser = &*self.raw;
            (parser, c_bytes(parser.problem.cast()), c_bytes(parser.context.cast()))
        };
        let mut problem = String::from_utf8_lossy(problem.unwrap_or(b"invalid YAML")).into_owned();
        if let Some(context) = context {
            problem = format!("{problem} {}", String::from_utf8_lossy(context));
        }
        if self.input.get(parser.problem_mark.index as usize) == Some(&b'\t') {
            problem.push_str(" (indent with spaces, not tabs)");
        }
        let line = if parser.error == sys::YAML_READER_ERROR {
            self.input.iter().take(parser.problem_offset as usize).filter(|&&byte| byte == b'\n').count()
        } else if parser.error == sys::YAML_SCANNER_ERROR && context.is_some() {
            parser.context_mark.line as usize
        } else {
            parser.problem_mark.line as usize
        };
        Failure { line, problem }
    }
}

impl Drop for Parser<'_> {
    fn drop(&mut self) {
        // SAFETY: both were initialised in `new`, and `raw` came from a box of this layout.
        unsafe {
            sys::yaml_event_delete(self.event.as_mut_ptr());
            sys::yaml_parser_delete(self.raw);
            drop(Box::from_raw(self.raw.cast::<MaybeUninit<sys::yaml_parser_t>>()));
        }
    }
}

/// # Safety
/// `event` must have been filled by the parser, so that its type names the live union member.
unsafe fn view(event: &sys::yaml_event_t) -> Option<Event<'_>> {
    // SAFETY: each arm reads the member of its own type, whose pointers the event owns.
    unsafe {
        Some(match event.type_ {
            sys::YAML_SCALAR_EVENT => {
                let scalar = &event.data.scalar;
                let text = std::slice::from_raw_parts(scalar.value, scalar.length as usize);
                Event::Scalar {
                    anchor: c_bytes(scalar.anchor),
                    tag: c_bytes(scalar.tag),
                    text: std::str::from_utf8(text).ok()?,
                    style: style(scalar.style),
                }
            }
            sys::YAML_ALIAS_EVENT => Event::Alias(c_bytes(event.data.alias.anchor)?),
            sys::YAML_MAPPING_START_EVENT => {
                let start = &event.data.mapping_start;
                let flow = start.style == sys::YAML_FLOW_MAPPING_STYLE;
                Event::Open { anchor: c_bytes(start.anchor), is_map: true, flow }
            }
            sys::YAML_SEQUENCE_START_EVENT => {
                let start = &event.data.sequence_start;
                let flow = start.style == sys::YAML_FLOW_SEQUENCE_STYLE;
                Event::Open { anchor: c_bytes(start.anchor), is_map: false, flow }
            }
            sys::YAML_MAPPING_END_EVENT | sys::YAML_SEQUENCE_END_EVENT => Event::Close,
            sys::YAML_STREAM_START_EVENT | sys::YAML_DOCUMENT_START_EVENT => Event::Start,
            sys::YAML_DOCUMENT_END_EVENT => Event::DocumentEnd,
            _ => Event::StreamEnd,
        })
    }
}

/// # Safety
/// `pointer` must be null, or a C string that lives for `'a`.
unsafe fn c_bytes<'a>(pointer: *const u8) -> Option<&'a [u8]> {
    // SAFETY: guaranteed by the caller.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer.cast()) }.to_bytes())
}

fn style(style: sys::yaml_scalar_style_t) -> Style {
    match style {
        sys::YAML_SINGLE_QUOTED_SCALAR_STYLE => Style::SingleQuoted,
        sys::YAML_DOUBLE_QUOTED_SCALAR_STYLE => Style::DoubleQuoted,
        sys::YAML_LITERAL_SCALAR_STYLE => Style::Literal,
        sys::YAML_FOLDED_SCALAR_STYLE => Style::Folded,
        _ => Style::Plain,
    }
}
