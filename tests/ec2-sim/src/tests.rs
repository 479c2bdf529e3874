//! The simulator, seen over HTTP.
