//! The routes of Fluentd's `rpc_endpoint`.

use hyper::StatusCode;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::console::Failure;
use crate::net::http::server::{self, Response};
use crate::net::{Listen, Server};
use crate::pipeline::system::System;

/// What a signal, the `rpc_endpoint` or the control socket asks for. The agent runs one command at a time.
pub enum AgentCommand {
    Flush,
    Reload,
    Dump,
    EndSourceOnly,
    Stop,
    /// Does nothing. Its reply shows that the commands before it have finished.
    Barrier,
}

pub type Commands = mpsc::Sender<(AgentCommand, oneshot::Sender<Result<String, String>>)>;

pub async fn listen(system: &System, commands: Commands) -> Result<Server, Failure> {
    let mut server = Server::default();
    let allows_get_dump = system.enable_get_dump;
    let Some(endpoint) = &system.rpc_endpoint else { return Ok(server) };
    let (host, port) = endpoint.rsplit_once(':').unwrap_or_default();
    let port = port.parse().map_err(|_| format!("the rpc_endpoint `{endpoint}` is not HOST:PORT"))?;
    let listen = Listen::for_operators(host, port, None, Default::default());
    let timeout = listen.timeout;
    let serve = move |connection| {
        let commands = commands.clone();
        server::serve(connection, timeout, move |request| {
            answer(request.uri().path().into(), commands.clone(), allows_get_dump)
        })
    };
    server.listen_tcp(&listen, serve).await.map_err(|error| format!("cannot listen on {endpoint}: {error}"))?;
    Ok(server)
}

/// Unlike Fluentd, responds only when the command has finished, and reports its failure.
async fn answer(path: String, commands: Commands, allows_get_dump: bool) -> Response {
    let reply = |status, body: serde_json::Value| server::response(status, "application/json", body.to_string());
    let route = path.strip_prefix("/api/").unwrap_or_default();
    let steps = match route {
        "processes.interruptWorkers" | "processes.killWorkers" => vec![AgentCommand::Stop],
        "processes.flushBuffersAndKillWorkers" => vec![AgentCommand::Flush, AgentCommand::Stop],
        "plugins.flushBuffers" => vec![AgentCommand::Flush],
        "config.reload" | "config.gracefulReload" | "processes.zeroDowntimeRestart" => vec![AgentCommand::Reload],
        "config.dump" => vec![AgentCommand::Dump],
        "config.getDump" if allows_get_dump => vec![AgentCommand::Dump],
        _ => return reply(StatusCode::NOT_FOUND, json!({"ok": false, "message": "Not found"})),
    };
    let mut outcome = Ok(String::new());
    for command in steps {
        let (done, is_done) = oneshot::channel();
        let _ = commands.send((command, done)).await;
        outcome = is_done.await.unwrap_or_else(|_| Err("the agent is stopping".into()));
    }
    match (outcome, route) {
        (Err(message), _) => {
            reply(StatusCode::INTERNAL_SERVER_ERROR, json!({"ok": false, "message": crate::metrics::redact(&message)}))
        }
        (Ok(dump), "config.getDump") => reply(StatusCode::OK, json!({"conf": dump, "ok": true})),
        (Ok(dump), _) => {
            dump.lines().for_each(|line| tracing::info!("{line}"));
            reply(StatusCode::OK, json!({"ok": true}))
        }
    }
}
