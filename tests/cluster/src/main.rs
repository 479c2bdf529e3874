use std::process::exit;

use clap::Parser;

#[tokio::main]
async fn main() {
    let result = bulkhead_cluster::run(Parser::parse()).await;
    if let Err(error) = &result {
        eprintln!("error: {error:#}");
    }
    // Returning would wait for the thread that reads standard input.
    exit(result.is_err().into());
}
