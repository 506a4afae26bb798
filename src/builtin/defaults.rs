//! Default values that the parameters of several plugins share, for `#[serde(default = "…")]`.

pub fn yes() -> bool {
    true
}

pub fn comma() -> String {
    ",".into()
}

pub fn tab() -> String {
    "\t".into()
}

pub fn message() -> String {
    "message".into()
}
