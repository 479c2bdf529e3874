//! Starts real servers and both services on loopback.
