//! The log's text format: time, level, message, the event's fields, then those of its spans.

use std::{fmt::Debug, io::Write};

use tracing::{
    Event, Id,
    field::{Field, Visit},
    span::{Attributes, Record},
};
use tracing_subscriber::{
    Layer, Registry,
    fmt::{
        MakeWriter,
        format::Writer,
        time::{FormatTime, SystemTime},
    },
    layer::Context,
};

pub(super) struct PlainLines<W>(pub W);

#[derive(Default)]
struct Fields(Vec<(&'static str, String)>);

impl<W: for<'a> MakeWriter<'a> + 'static> Layer<Registry> for PlainLines<W> {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, Registry>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, Registry>) {
        if let Some(span) = context.span(id)
            && let Some(fields) = span.extensions_mut().get_mut::<Fields>()
        {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, Registry>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        for span in context.event_scope(event).into_iter().flatten() {
            let extensions = span.extensions();
            for (name, value) in extensions.get::<Fields>().into_iter().flat_map(|it| &it.0) {
                // A batch's size says nothing of the one Node that a line is about.
                if *name != "nodes" && fields.0.iter().all(|(known, _)| known != name) {
                    fields.0.push((name, value.clone()));
                }
            }
        }
        let mut line = String::new();
        let _ = SystemTime.format_time(&mut Writer::new(&mut line));
        line += &format!(" {:>5}", event.metadata().level());
        for (name, value) in fields.0 {
            line += &match name {
                "message" => format!(" {value}"),
                _ => format!(" {name}={value}"),
            };
        }
        line.push('\n');
        let _ = (self.0.make_writer_for(event.metadata())).write_all(line.as_bytes());
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let name = field.name();
        // These serve traces, and programs that read the JSON.
        if !name.starts_with("otel.") && !["queued_ms", "job"].contains(&name) {
            self.0.push((name, format!("{value:?}")));
        }
    }
}
