//! Where each value of a YAML document stands in its text.

use std::ops::Range;

use granit_parser::{Event, Options, Parser, Span};

pub struct Value {
    /// In bytes. A block collection reaches up to whatever follows it.
    pub span: Range<usize>,
    pub shape: Shape,
}

pub enum Shape {
    Text(String),
    List(Vec<Value>),
    Map(Vec<(Value, Value)>),
    /// An alias, or a value that one may refer to: changing it could change another task.
    Shared,
}

impl Value {
    /// The first document that is a map. The text must have passed the contract's limits.
    pub fn of(text: &str) -> Option<Self> {
        let mut options = Options::default();
        options.set_emit_comments(false);
        let mut parser = Parser::new_from_str_with_options(text, options);
        let mut events = std::iter::from_fn(|| parser.next_event()?.ok());
        let first = events.find(|(event, _)| matches!(event, Event::MappingStart { .. }))?;
        Self::read(first, &mut events)
    }

    fn read<'a>(
        (event, span): (Event<'a>, Span),
        events: &mut impl Iterator<Item = (Event<'a>, Span)>,
    ) -> Option<Self> {
        let (mut span, mut parts) = (span.byte_range()?, Vec::new());
        let is_nested = matches!(event, Event::SequenceStart { .. } | Event::MappingStart { .. });
        while let Some(next) = is_nested.then(|| events.next()) {
            let next = next?;
            if matches!(next.0, Event::SequenceEnd { .. } | Event::MappingEnd { .. }) {
                span.end = next.1.byte_range()?.end;
                break;
            }
            parts.push(Self::read(next, events)?);
        }
        let shape = match event {
            _ if event.anchor_id().is_some() => Shape::Shared,
            Event::Scalar { value, .. } => Shape::Text(value.into()),
            Event::SequenceStart { .. } => Shape::List(parts),
            Event::MappingStart { .. } => {
                let mut parts = parts.into_iter();
                Shape::Map(std::iter::from_fn(|| parts.next().zip(parts.next())).collect())
            }
            _ => Shape::Shared,
        };
        Some(Self { span, shape })
    }

    pub fn text(&self) -> Option<&str> {
        if let Shape::Text(text) = &self.shape { Some(text) } else { None }
    }

    /// The entry of a map with this key.
    pub fn entry(&self, name: &str) -> Option<&(Self, Self)> {
        let Shape::Map(entries) = &self.shape else { return None };
        entries.iter().find(|(key, _)| key.text() == Some(name))
    }
}
