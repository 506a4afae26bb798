//! A mock API server on loopback, with get, list and watch of pods and namespaces. A list has two objects a page.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};

use serde_json::{Value, json};

pub const TOKEN: &str = "token-of-the-mock";
const PAGE: usize = 2;

#[derive(Default)]
struct State {
    /// By their paths.
    objects: BTreeMap<String, Value>,
    /// A resource version is a place in this list, from 1.
    history: Vec<(String, Value)>,
    requests: Vec<String>,
    held: Option<&'static str>,
    /// A part of a request's target, a status, and how many more requests get it.
    refusal: Option<(&'static str, u16, usize)>,
}

#[derive(Clone)]
pub struct Server {
    pub port: u16,
    shared: Arc<(Mutex<State>, Condvar)>,
}

impl Server {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let own = server.clone();
        std::thread::spawn(move || {
            for (socket, server) in listener.incoming().flatten().zip(std::iter::repeat(own)) {
                std::thread::spawn(move || server.serve(socket));
            }
        });
        server
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.0.lock().unwrap());
        self.shared.1.notify_all();
    }

    /// Besides the API's own types of event, `END` ends the watches, and `UNSEEN` is a change that they do not report.
    pub fn apply(&self, event: &str, mut object: Value) {
        self.change(|state| {
            object["metadata"]["resourceVersion"] = (state.history.len() + 1).to_string().into();
            let text = |key| object["metadata"][key].as_str();
            let path = match (text("namespace"), text("name").unwrap_or_default()) {
                (Some(namespace), name) => format!("/api/v1/namespaces/{namespace}/pods/{name}"),
                (None, name) => format!("/api/v1/namespaces/{name}"),
            };
            match event {
                "ADDED" | "MODIFIED" | "UNSEEN" => drop(state.objects.insert(path, object.clone())),
                _ => drop(state.objects.remove(&path)),
            }
            state.history.push((event.into(), object));
        });
    }

    /// The requests whose target has this text get no answer until `release`.
    pub fn hold(&self, text: &'static str) {
        self.change(|state| state.held = Some(text));
    }

    pub fn refuse(&self, text: &'static str, status: u16, times: usize) {
        self.change(|state| state.refusal = Some((text, status, times)));
    }

    pub fn release(&self) {
        self.change(|state| (state.held, state.refusal) = (None, None));
    }

    /// The targets so far that have this text.
    pub fn requests(&self, text: &str) -> Vec<String> {
        self.shared.0.lock().unwrap().requests.iter().filter(|target| target.contains(text)).cloned().collect()
    }

    fn serve(&self, mut socket: TcpStream) -> io::Result<()> {
        let head = BufReader::new(&socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let head = Vec::from_iter(head);
        let Some(target) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let query: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let number = |key| query.get(key).map_or(0, |text| text.parse().unwrap());
        let is_selected = |object: &Value| match query["fieldSelector"].split_once('=').unwrap() {
            ("metadata.name", name) => object["kind"] == "Namespace" && object["metadata"]["name"] == name,
            _ => object["kind"] == "Pod",
        };
        let (state, changed) = &*self.shared;
        let mut state = state.lock().unwrap();
        state.requests.push(target.into());
        state = changed.wait_while(state, |state| state.held.is_some_and(|text| target.contains(text))).unwrap();
        let failure = |code: u16| (code, json!({"kind": "Status", "code": code, "message": head.join(" ")}));
        let (status, body) = match &mut state.refusal {
            _ if !head.contains(&format!("Authorization: Bearer {TOKEN}")) => failure(401),
            Some((text, status, times @ 1..)) if target.contains(*text) => {
                *times -= 1;
                failure(*status)
            }
            _ if query.contains_key("watch") => {
                drop(state);
                return self.watch(socket, number("resourceVersion"), is_selected);
            }
            _ if query.contains_key("fieldSelector") => {
                let all = Vec::from_iter(state.objects.values().filter(|object| is_selected(object)));
                let end = all.len().min(number("continue") + PAGE);
                let next = if end < all.len() { end.to_string() } else { String::new() };
                let metadata = json!({"resourceVersion": state.history.len().to_string(), "continue": next});
                (200, json!({"metadata": metadata, "items": all[number("continue")..end]}))
            }
            _ => state.objects.get(path).map_or_else(|| failure(404), |object| (200, object.clone())),
        };
        drop(state);
        write!(socket, "HTTP/1.1 {status} X\r\nRetry-After: 1\r\nConnection: close\r\n\r\n{body}")
    }

    /// An `END` ends only the first watch that meets it.
    fn watch(&self, mut socket: TcpStream, mut seen: usize, is_selected: impl Fn(&Value) -> bool) -> io::Result<()> {
        let (state, changed) = &*self.shared;
        socket.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")?;
        loop {
            let mut state = changed.wait_while(state.lock().unwrap(), |state| state.history.len() <= seen).unwrap();
            let (event, object) = state.history[seen].clone();
            seen += 1;
            if !is_selected(&object) || event == "UNSEEN" {
                continue;
            } else if event == "END" {
                state.history[seen - 1].0 = "UNSEEN".into();
                return Ok(());
            }
            drop(state);
            writeln!(socket, "{}", json!({"type": event, "object": object}))?;
        }
    }
}
