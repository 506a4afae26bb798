//! The server side of the control socket.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};

use super::request::{PREFIX, Request, config_key, path_key};
use super::status::{Status, Summary};
use super::tap;
use crate::cli::rpc::{AgentCommand, Commands};
use crate::metrics::MeterRegistry;
use crate::metrics::report::MemoryTotal;
use crate::net::within;
use crate::pipeline::Pipeline;
use crate::pipeline::dead_letters::{Outcome, Replayer, Selection};
use crate::pipeline::history::{Figure, History};
use crate::pipeline::watch::Watchers;

const MAX_REQUEST: u64 = 64 << 10;
const TIMEOUT: Duration = Duration::from_secs(10);
const RELOAD_TIMEOUT: Duration = Duration::from_secs(60);
/// The time that the runtime gets to pass a caught signal on to the agent's loop.
const SIGNAL_DELAY: Duration = Duration::from_millis(10);

struct Agent {
    config: String,
    started: Instant,
    handles: Handles,
    commands: Commands,
}

/// What the socket uses of a pipeline. All of it outlives a reload.
pub struct Handles {
    meters: Arc<MeterRegistry>,
    watchers: Arc<Watchers>,
    replayer: Arc<Replayer>,
    history: Arc<History>,
}

impl Handles {
    pub fn of(pipeline: &Pipeline) -> Self {
        Self {
            meters: pipeline.meter_registry.clone(),
            watchers: pipeline.watchers.clone(),
            replayer: pipeline.replayer.clone(),
            history: pipeline.history.clone(),
        }
    }
}

/// Serves until the runtime ends. If it cannot listen, the agent runs without the socket.
pub fn listen(config: &Path, handles: Handles, commands: Commands) {
    let agent = Arc::new(Agent { config: config.display().to_string(), started: Instant::now(), handles, commands });
    // The random part keeps another process from taking the name first, and separates containers that share a network
    // namespace and have the same process id.
    let random = fastrand::u32(..);
    let name = format!("{PREFIX}/{}/{}/{random:08x}/{}", std::process::id(), config_key(config), path_key(config));
    let bind = || {
        let listener = std::os::unix::net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true).and_then(|()| UnixListener::from_std(listener))
    };
    match bind() {
        Ok(listener) => drop(tokio::spawn(accept(listener, agent))),
        Err(error) => tracing::warn!(%error, "`tailfwd status` cannot reach this agent"),
    }
}

async fn accept(listener: UnixListener, agent: Arc<Agent>) {
    let own_user = rustix::process::geteuid().as_raw();
    loop {
        match listener.accept().await {
            Ok((client, _)) if client.peer_cred().is_ok_and(|peer| [0, own_user].contains(&peer.uid())) => {
                tokio::spawn(answer(client, agent.clone()));
            }
            Ok(_) => {}
            // Out of descriptors, so trying again at once would spin.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn answer(mut client: UnixStream, agent: Arc<Agent>) -> io::Result<()> {
    let mut line = String::new();
    within(TIMEOUT, "no request arrived", BufReader::new((&mut client).take(MAX_REQUEST)).read_line(&mut line)).await?;
    let Handles { meters, watchers, replayer, history } = &agent.handles;
    let request: Request = serde_json::from_str(&line)?;
    if request.waits_for_reload() && tokio::time::timeout(RELOAD_TIMEOUT, reloaded(&agent.commands)).await.is_err() {
        let error = format!("the agent is still reloading after {RELOAD_TIMEOUT:?}; run the command again");
        return respond(&mut client, &Err::<(), _>(error)).await;
    }
    match request {
        Request::Tap(selection) => tap::serve(client, &selection, watchers).await,
        Request::Since { seconds } => respond(&mut client, &Summary::gather(seconds, history, meters).await).await,
        Request::ChunkFolders => respond(&mut client, &replayer.folders()).await,
        Request::DeadLetters => respond(&mut client, &replayer.totals().await).await,
        Request::CountReplayed(events) => {
            history.add(Figure::Replayed, events.into());
            respond(&mut client, &Ok::<_, String>(())).await
        }
        Request::CollectDeadLetters => respond(&mut client, &replayer.collect().await).await,
        Request::Purge(selection) => respond(&mut client, &replayer.purge(selection).await).await,
        Request::Replay(selection) => replay(client, selection, replayer).await,
        Request::Status => {
            let plugins = meters.gather().await;
            let status = Status {
                version: env!("CARGO_PKG_VERSION").into(),
                pid: std::process::id(),
                config: agent.config.clone(),
                uptime_seconds: agent.started.elapsed().as_secs(),
                memory: MemoryTotal::of(&plugins),
                plugins,
            };
            respond(&mut client, &status).await
        }
    }
}

/// Returns once the reloads that were asked for before the call are over, or the agent is stopping.
async fn reloaded(commands: &Commands) {
    let barrier = || async {
        let (reply, replied) = oneshot::channel();
        let _ = commands.send((AgentCommand::Barrier, reply)).await;
        let _ = replied.await;
    };
    // A signal that was sent just before may reach the loop only after the first barrier.
    barrier().await;
    tokio::time::sleep(SIGNAL_DELAY).await;
    barrier().await;
}

async fn respond(client: &mut UnixStream, response: &impl Serialize) -> io::Result<()> {
    let text = serde_json::to_string(response)? + "\n";
    within(TIMEOUT, "the client did not read the response", client.write_all(text.as_bytes())).await
}

/// Responds with the outcome of each chunk, and then with none. If the client goes away, the current chunk is finished.
async fn replay(mut client: UnixStream, selection: Selection, replayer: &Replayer) -> io::Result<()> {
    let (outcomes, mut inbox) = mpsc::channel::<Outcome>(1);
    let work = async move { replayer.replay(selection, &outcomes).await };
    let pass_on = async {
        while let Some(outcome) = tokio::select! { outcome = inbox.recv() => outcome, _ = client.read_u8() => None } {
            if respond(&mut client, &Ok::<_, String>(Some(outcome))).await.is_err() {
                break;
            }
        }
        inbox.close();
    };
    let (result, ()) = tokio::join!(work, pass_on);
    respond(&mut client, &result.map(|()| None::<Outcome>)).await
}
