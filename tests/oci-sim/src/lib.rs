//! An Oracle Cloud simulator for tests and the demo.
