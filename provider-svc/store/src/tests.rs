mod server;
mod settings;
mod sharing;
mod world;
