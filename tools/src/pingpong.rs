//! `plait pingpong`: a server and a client that check and measure any RDM provider.
//! They swap addresses and results over TCP; the client's options decide what is run.

use std::net::IpAddr;
use std::process::{self, ExitCode};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use plait_ffi::Info;
use serde::{Deserialize, Serialize};

use crate::channel::{self, Channel};
use crate::exercise::link::Link;
use crate::exercise::stream::Tally;
use crate::exercise::{self, Effort, Outcome, Plan};
use crate::{output, parse, providers, table};

const DEFAULT_PORT: u16 = 47592;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_SIZE: usize = 1 << 40;

/// Check and measure a provider between two processes
///
/// Start a server with no address, then a client with the server's. The client's options decide
/// what is run: a numbered, checksummed stream each way, then latency, message rate and bandwidth.
#[derive(clap::Args)]
pub struct Args {
    /// The server's host; without it, be the server
    #[arg(value_hint = clap::ValueHint::Hostname)]
    server: Option<String>,
    /// A libfabric provider, such as shm or "verbs;ofi_rxm" [default: $FI_PROVIDER, or plait]
    #[arg(short, long)]
    provider: Option<String>,
    /// The provider's domain, such as eth0 or mlx5_0
    #[arg(short, long)]
    domain: Option<String>,
    /// The server's TCP port
    #[arg(short = 'P', visible_short_alias = 'B', long, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// Sizes to measure: a list such as 8,64k,4m, or all, or none
    #[arg(short = 'S', long, default_value = "8,1k,64k,1m,4m", value_parser = parse_sizes)]
    sizes: Sizes,
    /// Messages for each figure, in place of --seconds
    #[arg(short = 'I', long, value_parser = clap::value_parser!(u64).range(1..=1 << 40))]
    iterations: Option<u64>,
    /// How long each figure is measured
    #[arg(long, default_value = "0.2", value_parser = parse::seconds, conflicts_with = "iterations")]
    seconds: Duration,
    /// The length of the checked stream, each way; 0 skips it
    #[arg(short = 'n', long, default_value_t = 5000)]
    messages: u32,
    /// Which calls to use
    #[arg(short, long, default_value = "tagged", value_parser = ["tagged", "msg"])]
    mode: String,
    /// Give up after this many seconds without progress [default: 10; no limit for a client to come]
    #[arg(short, long, value_parser = parse::seconds, value_name = "SECONDS")]
    timeout: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Accepted for fi_pingpong's sake: the endpoint is always RDM.
    #[arg(short, hide = true, value_parser = ["rdm"])]
    endpoint: Option<String>,
    /// Accepted for fi_pingpong's sake: the stream is always checked.
    #[arg(short, hide = true)]
    check: bool,
}

#[derive(Clone)]
struct Sizes(Vec<usize>);

fn parse_sizes(text: &str) -> Result<Sizes, String> {
    let sizes = match text.trim().to_lowercase().as_str() {
        "all" => [0]
            .into_iter()
            .chain((0..=22).map(|power| 1 << power))
            .collect(),
        "none" => Vec::new(),
        _ => text.split(',').map(parse::size).collect::<Result<_, _>>()?,
    };
    match sizes.iter().all(|&size| size <= LARGEST_SIZE) {
        true => Ok(Sizes(sizes)),
        false => Err(format!(
            "the largest size is {}",
            table::bytes(LARGEST_SIZE as u64)
        )),
    }
}

/// The client's first line.
#[derive(Deserialize, Serialize)]
struct Request {
    plan: Plan,
    tagged: bool,
}

/// What each side sends once its endpoint is open.
#[derive(Deserialize, Serialize)]
struct Contact {
    provider: String,
    address: Vec<u8>,
}

#[derive(Default, Serialize)]
struct Report {
    ok: bool,
    provider: String,
    domain: String,
    stream: Tally,
    sizes: Vec<Figures>,
    error: Option<String>,
}

#[derive(Serialize)]
struct Figures {
    bytes: usize,
    latency_us: f64,
    messages_per_second: f64,
    bandwidth_mbit: f64,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let from_environment = env::var(providers::FILTER)
        .ok()
        .filter(|name| !name.is_empty());
    let provider = args.provider.clone().or(from_environment.clone());
    let provider = provider.unwrap_or(plait_config::NAME.to_owned());
    if from_environment.is_some_and(|filter| filter != provider) {
        providers::unhide();
    }
    let mut report = Report {
        provider,
        ..Report::default()
    };
    let link = converse(args, &mut report)
        .inspect_err(|error| report.error = Some(format!("{error:#}")))
        .ok();
    report.ok = report.error.is_none() && report.stream.is_clean();
    output::report(&report, args.json, render)?;
    report.error.iter().for_each(output::note);

    let patience = args.patience();
    thread::spawn(move || {
        thread::sleep(patience.max(DEFAULT_TIMEOUT));
        output::note("the provider does not close its endpoint");
        process::exit(1);
    });
    drop(link);
    Ok(if report.ok {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

impl Args {
    fn patience(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    fn request(&self) -> Request {
        let plan = Plan {
            messages: self.messages,
            latency_sizes: self.sizes.0.clone(),
            bandwidth_sizes: self.sizes.0.clone(),
            effort: self
                .iterations
                .map_or(Effort::Time(self.seconds), Effort::Iterations),
        };
        Request {
            plan,
            tagged: self.mode == "tagged",
        }
    }

    fn find(&self, provider: &str, request: &Request, address: Option<IpAddr>) -> Result<Info> {
        let list = providers::find(provider, request.tagged)?;
        providers::choose(&list, self.domain.as_deref(), address)
    }
}

/// Runs this side's part and fills in the report. The link is closed only once that is printed.
fn converse(args: &Args, report: &mut Report) -> Result<Link> {
    // A mistake in the options shows now, and not when the other side comes.
    args.find(&report.provider, &args.request(), None)?;
    let (mut channel, request) = match &args.server {
        Some(server) => {
            let (hosts, request) = ([server.clone()], args.request());
            let greet = |channel: &mut Channel| channel.send(&request);
            (
                Channel::dial(&hosts, args.port, args.patience(), greet)?,
                request,
            )
        }
        None => await_client(args)?,
    };
    let mut link = connect(args, &request, &mut channel, report)?;
    link.give_up_when(channel.news_detector()?);
    let own = match args.server {
        Some(_) => exercise::lead(&mut link, &request.plan, &|| ()),
        None => exercise::follow(&mut link, &|| ()),
    };
    let other = channel
        .send(&own)
        .and_then(|()| channel.receive(Some(2 * args.patience())));
    let other = other.unwrap_or_else(|error| Outcome {
        error: Some(format!("{error:#}")),
        ..Outcome::default()
    });
    let (client, server) = if args.server.is_some() {
        (own, other)
    } else {
        (other, own)
    };
    report.record(&request.plan, &client, &server);
    Ok(link)
}

fn await_client(args: &Args) -> Result<(Channel, Request)> {
    let listener = channel::listen(args.port)?;
    output::note(format!(
        "waiting for a client on port {}",
        listener.local_addr()?.port()
    ));
    let deadline = args.timeout.map(|timeout| Instant::now() + timeout);
    loop {
        let mut channel =
            channel::accept(&listener, deadline)?.context("no client came in time")?;
        match channel.receive(Some(args.patience())) {
            Ok(request) => return Ok((channel, request)),
            Err(error) => output::warn(format!("ignored a connection: {error:#}")),
        }
    }
}

/// Opens the endpoint and swaps addresses. A side that cannot open one tells the other why.
fn connect(
    args: &Args,
    request: &Request,
    channel: &mut Channel,
    report: &mut Report,
) -> Result<Link> {
    // Of several interfaces, the one that carries the control connection is known to work.
    let found = args.find(&report.provider, request, channel.local_address().ok());
    let opened = found.and_then(|info| {
        (report.provider, report.domain) = (info.provider_name().into(), info.domain_name().into());
        let limit = info.ep().max_msg_size;
        let too_large = request
            .plan
            .bandwidth_sizes
            .iter()
            .any(|&size| size > limit);
        ensure!(
            !too_large,
            "{} sends at most {limit} bytes at once",
            report.provider
        );
        let link = Link::open(
            &info,
            request.tagged,
            request.plan.memory(),
            args.patience(),
        )?;
        Ok((
            Contact {
                provider: report.provider.clone(),
                address: link.address()?,
            },
            link,
        ))
    });
    let offer = opened
        .as_ref()
        .map(|(contact, _)| contact)
        .map_err(|error| format!("{error:#}"));
    let sent = channel.send(&offer);
    let (_, mut link) = opened?;
    let other =
        sent.and_then(|()| channel.receive::<Result<Contact, String>>(Some(args.patience())));
    let other = other.and_then(|offer| offer.map_err(|text| anyhow!(text)));
    let other = other.context("the other side did not start")?;
    ensure!(
        other.provider == report.provider,
        "this side uses {} and the other {}; give both the same -p",
        report.provider,
        other.provider
    );
    link.connect(&other.address)?;
    Ok(link)
}

impl Report {
    fn record(&mut self, plan: &Plan, client: &Outcome, server: &Outcome) {
        self.stream = client.tally + server.tally;
        let measured = plan
            .bandwidth_sizes
            .iter()
            .zip(&client.latencies_us)
            .zip(&client.rates);
        self.sizes
            .extend(measured.map(|((&bytes, &latency_us), &rate)| Figures {
                bytes,
                latency_us,
                messages_per_second: rate,
                bandwidth_mbit: exercise::megabits(bytes, rate),
            }));
        let errors: Vec<String> = [("client", client), ("server", server)]
            .iter()
            .filter_map(|(side, outcome)| Some(format!("{side}: {}", outcome.error.as_ref()?)))
            .collect();
        self.error = (!errors.is_empty()).then(|| errors.join("; "));
    }
}

fn render(report: &Report) -> String {
    let mut text = String::new();
    if report.stream.messages > 0 || !report.sizes.is_empty() {
        text += &format!("provider {}, domain {}\n", report.provider, report.domain);
    }
    if report.stream.messages > 0 {
        text += &format!("{}\n", report.stream);
    }
    if !report.sizes.is_empty() {
        let mut rows = vec![table::row(&["size", "latency us", "messages/s", "Mbit/s"])];
        rows.extend(report.sizes.iter().map(|figures| {
            vec![
                table::bytes(figures.bytes as u64),
                format!("{:.2}", figures.latency_us),
                format!("{:.0}", figures.messages_per_second),
                format!("{:.1}", figures.bandwidth_mbit),
            ]
        }));
        text += &format!("\n{}", table::render(&rows));
    }
    text
}
