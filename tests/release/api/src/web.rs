//! `pinnace-web`.

use std::{
    fmt::Debug,
    num::{NonZeroU16, NonZeroU32},
};

use pinnace_http::Handler;
use pinnace_runtime::net;
use pinnace_web::{Error, LogFormat, Settings, Site};
use serde::{Serialize, de::DeserializeOwned};

implements! {
    Error: [Debug + std::error::Error + From<net::Error> + From<net::TooLittleMemory> + Send + Sync];
    LogFormat: [Copy + Debug + Eq + Serialize + DeserializeOwned];
    Settings: [Clone + Debug + Default + Serialize + DeserializeOwned];
    Site: [Handler + 'static];
}

async fn serve<H: Handler + 'static>(first: H, second: H) -> Result<(), Error> {
    pinnace_web::serve_project::<H>(move |_: Site| first).await?;
    pinnace_web::serve(&Settings::default(), second).await
}

/// The archive's type has no name outside Pinnace's own crates, so it is left to inference.
fn site(settings: &Settings) -> impl Sized {
    move |archive| -> Site { Site::new(archive, settings) }
}

fn settings(settings: &mut Settings, port: NonZeroU16, number: NonZeroU32) {
    settings.port = port;
    settings.index = vec![String::new()];
    settings.not_found = Some(String::new());
    settings.max_connections = Some(number);
    settings.max_body = 1u64;
    settings.header_timeout = number;
    settings.body_timeout = number;
    settings.send_timeout = number;
    settings.keep_alive_timeout = number;
    settings.health = Some(String::new());
    settings.access_log = Some(LogFormat::Combined);
    settings.access_log = Some(LogFormat::Json);
}

fn explain(error: Error) -> String {
    match error {
        Error::Damaged(cause) => cause.to_string(),
        Error::Memory(cause) => net::TooLittleMemory::to_string(&cause),
        Error::Listen(cause) => net::Error::to_string(&cause),
        Error::Setting(cause) => [cause.to_string(), cause.key, cause.remedy].concat(),
        Error::NoKeys | Error::BadKeys => "keys".into(),
        _ => "something newer".into(),
    }
}
