//! The flags by which `list` and `watch` choose instances.

use std::collections::BTreeMap;

use bulkhead_proto::v1::{InstanceFilter, InstanceState, TagFilter};

/// An instance must pass every flag that is given, and a repeated one by any of its values.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Filters, each repeatable")]
pub struct Filter {
    /// Only those with this tag. Every key must be there, with any of the values given for it
    #[arg(long, value_name = "KEY[=VALUE]")]
    tag: Vec<String>,

    /// Only those in one of these states
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true)]
    state: Vec<State>,

    /// Only those in one of these zones
    #[arg(long, value_delimiter = ',')]
    zone: Vec<String>,

    /// Only those in one of these scopes of the provider
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    scope: Vec<String>,

    /// Only those in this Auto Scaling group, node pool or instance pool
    #[arg(long, value_name = "GROUP")]
    scaling_group: Vec<String>,

    /// Only those that have one of these IP addresses
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    ip: Vec<String>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum State {
    Pending,
    Running,
    Stopping,
    Stopped,
    ShuttingDown,
    Terminated,
    Unspecified,
}

impl From<State> for InstanceState {
    fn from(state: State) -> Self {
        match state {
            State::Pending => Self::Pending,
            State::Running => Self::Running,
            State::Stopping => Self::Stopping,
            State::Stopped => Self::Stopped,
            State::ShuttingDown => Self::ShuttingDown,
            State::Terminated => Self::Terminated,
            State::Unspecified => Self::Unspecified,
        }
    }
}

impl Filter {
    /// `None` if no flag was given.
    pub fn message(self) -> Option<InstanceFilter> {
        let mut tags = BTreeMap::<&str, Vec<String>>::new();
        for text in &self.tag {
            let (key, value) = text.split_once('=').unzip();
            (tags.entry(key.unwrap_or(text)).or_default()).extend(value.map(str::to_owned));
        }
        let tag = |(key, values): (&str, _)| TagFilter {
            key: key.into(),
            values,
        };
        let state = |state| i32::from(InstanceState::from(state));
        let filter = InstanceFilter {
            tags: tags.into_iter().map(tag).collect(),
            states: self.state.into_iter().map(state).collect(),
            zones: self.zone,
            scopes: self.scope,
            scaling_groups: self.scaling_group,
            ip_addresses: self.ip,
        };
        (filter != InstanceFilter::default()).then_some(filter)
    }
}
