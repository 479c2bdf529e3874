//! How a client got in, which decides what it may do.

use bulkhead_proto::v1::Access;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Class {
    Socket,
    Loopback,
    Reader,
    Writer,
    /// A good certificate whose identity was given no access.
    Stranger,
}

impl Class {
    pub fn label(self) -> &'static str {
        match self {
            Self::Socket => "socket",
            Self::Loopback => "loopback",
            Self::Reader => "reader",
            Self::Writer => "writer",
            Self::Stranger => "stranger",
        }
    }

    pub fn access(self) -> Access {
        match self {
            Self::Socket | Self::Writer => Access::Writer,
            Self::Loopback | Self::Reader => Access::Reader,
            Self::Stranger => Access::Unspecified,
        }
    }

    pub fn is_writer(self) -> bool {
        self.access() == Access::Writer
    }
}
