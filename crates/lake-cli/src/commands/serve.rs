use std::net::SocketAddr;
use std::time::Duration;

use chrono::NaiveTime;
use lake_server::{Server, ServerOptions};
use serde_json::json;
use tokio::net::{TcpListener, lookup_host};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::ui::Ui;
use crate::{parse, signal};

pub(super) const DEFAULT_ADDRESS: &str = "127.0.0.1:7470";
const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// Serve the web page, the HTTP API and metrics, sweep every day, and keep busy tables compact in between
///
/// A daily sweep that was missed runs at start-up. Several servers on one catalog share each day's sweep. On SIGTERM or
/// Ctrl-C, the server stops the sweep before its next commit or deletion, lets requests finish, and exits 0.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake token create ada --role admin
  lake serve
  lake serve --listen 0.0.0.0:8080 --sweep-at 23:30 --jobs 8")]
pub(crate) struct Args {
    /// The address and port; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,
    /// Refuse every change, and run no sweep
    #[arg(long)]
    demo: bool,
    /// The time of the daily sweep in UTC, or `never`
    #[arg(long, value_name = "HH:MM", default_value = "02:00", value_parser = sweep_time)]
    sweep_at: SweepTime,
    /// How often to check whether a busy dataset needs compacting between sweeps, or `never`; idle ones are checked less
    /// often [default: 1s, or `never` with `--sweep-at never`]
    #[arg(long, value_name = "D", value_parser = interval)]
    maintain_every: Option<Interval>,
    #[command(flatten)]
    pub(super) limits: super::sweep::Limits,
}

#[derive(Clone, Debug)]
struct SweepTime(Option<NaiveTime>);

fn sweep_time(text: &str) -> Result<SweepTime, String> {
    let time = || text.parse().map_err(|_| "a time of day is HH:MM in UTC, such as 02:00, or `never`".to_owned());
    Ok(SweepTime((text != "never").then(time).transpose()?))
}

#[derive(Clone, Debug)]
struct Interval(Option<Duration>);

fn interval(text: &str) -> Result<Interval, String> {
    let valid = parse::duration(text).ok().filter(|interval| !interval.is_zero() && *interval <= LONGEST_INTERVAL);
    let interval =
        || valid.ok_or_else(|| "it must be a duration above zero and up to 30d, such as 10s, or `never`".to_owned());
    Ok(Interval((text != "never").then(interval).transpose()?))
}

pub(super) async fn listen(given: &str) -> Result<(TcpListener, SocketAddr)> {
    let refusal = |error| format!("cannot listen on `{given}`: {error}");
    let addresses = lookup_host(given).await;
    let addresses: Vec<_> = addresses
        .map_err(|error| Failure::usage(refusal(error)).hint("give ADDRESS:PORT, such as 127.0.0.1:7470"))?
        .collect();
    let listener = TcpListener::bind(&addresses[..]).await;
    let listener =
        listener.map_err(|error| Failure::failed(refusal(error)).hint("choose another address with --listen"))?;
    let address = listener.local_addr().map_err(Failure::failed)?;
    Ok((listener, address))
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let (listener, address) = listen(&args.listen).await?;

    let mut options = ServerOptions::default();
    (options.demo, options.sweep_at) = (args.demo, args.sweep_at.0.filter(|_| !args.demo));
    let by_default = options.sweep_at.and(Some(DEFAULT_INTERVAL));
    options.maintain_every = args.maintain_every.map_or(by_default, |given| given.0).filter(|_| !args.demo);
    args.limits.apply(&mut options.sweep, context);
    let (requests, sweeps) = (context.retention().await?, context.open_retention().await?);
    let has_tokens = !requests.catalog().view().await?.tokens().await?.is_empty();
    let server = Server::new(requests.clone(), sweeps.clone(), options.clone()).map_err(Failure::failed)?;
    let shutdown = signal::terminated_or_interrupted()?;

    let url = format!("http://{address}");
    let seconds = options.maintain_every.map(|interval| interval.as_secs_f64());
    let started =
        json!({ "url": url, "demo": options.demo, "sweep_at": options.sweep_at, "maintain_every_seconds": seconds });
    ui.show(&started, |out| {
        out.line(format!("Serving {url}"));
        out.line(match options.sweep_at {
            Some(at) => {
                format!("The daily sweep runs at {} UTC. If the last one was missed, it runs now.", at.format("%H:%M"))
            }
            None if options.demo => "This server is a demo: it changes nothing and runs no sweep.".to_owned(),
            None => "This server sweeps only on request.".to_owned(),
        });
        if options.maintain_every.is_some() {
            out.line("Between sweeps, busy datasets are compacted and indexed as they change.");
        }
    });
    ui.show_on_stderr(|out| {
        if !has_tokens {
            out.line("Nobody can sign in yet. Create a token with `lake token create NAME --role admin`.");
        }
        if !address.ip().is_loopback() {
            out.line("Tokens are sent unencrypted. Put a proxy with TLS in front of this address.");
        }
    });
    let served = server.run(listener, shutdown).await;
    // A connection that a stuck dataset still holds must not keep the process from ending.
    let _ = tokio::time::timeout(Duration::from_secs(2), sweeps.catalog().close()).await;
    served.map_err(Failure::failed)
}
