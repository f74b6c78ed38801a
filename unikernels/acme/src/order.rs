//! One order, from its start to its certificate (RFC 8555, 7.4).
//!
//! Each step is decided by the status that the authority reports. So a guest can take up an order that
//! another has left at any point.

use std::time::Duration;

use pinnace_runtime::time;
use serde_json::json;

use crate::{
    authority::Session,
    certificate::{Certificate, signing_request},
    error::{Error, Problem},
    key::{Key, base64},
    messages::{Answer, Authorization, Order, Status},
    record::{Challenge, MINUTE, OpenOrder, Record, now},
};

/// How long an order is polled before that is reported, and continued later.
const POLL_TIME: u64 = 5 * MINUTE;
/// The pause between polls doubles from the first of these to the second, unless the authority names one.
const MIN_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(15);

/// Stores a domain's record, so that other guests see it.
pub trait Checkpoint {
    async fn save(&self, record: &Record) -> Result<(), Error>;
}

/// Takes up the record's order, or begins one, and returns its certificate.
pub async fn obtain(
    session: &mut Session<'_>,
    domain: &str,
    record: &mut Record,
    checkpoint: &impl Checkpoint,
) -> Result<Certificate, Error> {
    let OpenOrder { url, key, .. } = match record.order.clone() {
        Some(order) => order,
        None => begin(session, domain, record, checkpoint).await?,
    };
    let (deadline, mut pause, mut has_asked) = (now() + POLL_TIME, MIN_PAUSE, false);
    loop {
        let mut answer = session.post(&url, None).await?;
        let order: Order = answer.json()?;
        match order.status {
            Status::Pending | Status::Failed => {
                // There is one name, and so one authorization. If the order has failed, that says why.
                let first = order.authorizations.first();
                match (first, order.status) {
                    (Some(url), Status::Pending) => {
                        answer = authorize(session, url, record, checkpoint, &mut has_asked).await?
                    }
                    (None, Status::Pending) => {
                        return Err(Error::Malformed("its order has no authorization"));
                    }
                    _ => return Err(failure(session, first, order.error).await),
                }
            }
            Status::Ready => {
                let request = signing_request(domain, &key)
                    .ok_or(Error::Setting("the name cannot be encoded"))?;
                answer =
                    session.post(&order.finalize, Some(&json!({ "csr": base64(request) }))).await?;
                pause = MIN_PAUSE;
            }
            Status::Processing => {}
            Status::Valid => {
                if record.count_certificate(now()) {
                    checkpoint.save(record).await?;
                }
                let url =
                    order.certificate.ok_or(Error::Malformed("its order has no certificate"))?;
                let chain = session.post(&url, None).await?.0.into_body();
                return Certificate::parse(&chain, key, domain).map_err(Error::BadCertificate);
            }
        }
        let asked = answer.retry_after(now()).unwrap_or(0);
        if now() + asked > deadline {
            record.blocked_until = now() + asked;
            return Err(Error::Slow);
        }
        time::sleep(pause.max(Duration::from_secs(asked))).await;
        pause = MAX_PAUSE.min(2 * pause);
    }
}

async fn begin(
    session: &mut Session<'_>,
    domain: &str,
    record: &mut Record,
    checkpoint: &impl Checkpoint,
) -> Result<OpenOrder, Error> {
    let mut attempted = record.clone();
    attempted.begin_attempt(now());
    checkpoint.save(&attempted).await?;
    let before = std::mem::replace(record, attempted);
    let url = session.directory.new_order.clone();
    let payload = json!({ "identifiers": [{ "type": "dns", "value": domain }] });
    let replaced = before.certificate.as_ref().and_then(|it| it.renewal_id.as_ref());
    let mut answer = None;
    if let Some(id) = replaced.filter(|_| session.directory.renewal_info.is_some()) {
        let mut payload = payload.clone();
        payload["replaces"] = id.as_str().into();
        // The authority refuses this if another account has the certificate, or an order has replaced it.
        answer = Some(session.post(&url, Some(&payload)).await).filter(|outcome| {
            !outcome.as_ref().is_err_and(|it| !it.is_temporary() && session.is_registered())
        });
    }
    let answer = match answer {
        Some(answer) => answer,
        None => session.post(&url, Some(&payload)).await,
    };
    // These refusals come before the order is looked at, so they count against no limit.
    let is_free = |it: &Problem| {
        matches!(it.name(), "badNonce" | "accountDoesNotExist") || it.http_status == 503
    };
    if answer.as_ref().is_err_and(|it| it.problem().is_some_and(is_free)) {
        *record = before;
    }
    let order = OpenOrder {
        url: answer?.location()?,
        key: Key::generate(),
        authorization: None,
        is_counted: false,
    };
    record.order = Some(order.clone());
    checkpoint.save(record).await.map(|()| order)
}

/// Offers the answer to a challenge, and has the authority fetch it, unless that has been done.
async fn authorize(
    session: &mut Session<'_>,
    url: &str,
    record: &mut Record,
    checkpoint: &impl Checkpoint,
    has_asked: &mut bool,
) -> Result<Answer, Error> {
    let answer = session.post(url, None).await?;
    let Authorization { status: Status::Pending, challenges } = answer.json()? else {
        return Ok(answer);
    };
    let find = |kind: Challenge| {
        let offered = challenges.iter().find(|it| it.kind == kind.name() && it.has_valid_token());
        offered.map(|it| (kind, it))
    };
    let offered = [record.challenge, record.challenge.other()].map(find);
    let under_way = offered.iter().flatten().find(|(_, it)| it.status != Status::Pending);
    let &(kind, challenge) =
        under_way.or(offered.iter().flatten().next()).ok_or(Error::NoChallenge)?;
    let authorization = Some(session.account.key.authorization(&challenge.token));
    let Some(order) = record.order.as_mut() else { return Err(Error::Invalid) };
    if order.authorization != authorization || record.challenge != kind {
        (order.authorization, record.challenge) = (authorization, kind);
        checkpoint.save(record).await?;
    }
    // Let's Encrypt leaves a challenge pending while it validates it, and would count each request.
    if challenge.status != Status::Pending || std::mem::replace(has_asked, true) {
        return Ok(answer);
    }
    match session.post(&challenge.url, Some(&json!({}))).await {
        // Another guest has asked already. The order will say what has come of that.
        Err(Error::Refused(it))
            if it.http_status == 409 || it.detail.contains("must be pending") =>
        {
            Ok(answer)
        }
        outcome => outcome,
    }
}

/// Why an order has failed. Its challenge has the most exact words.
async fn failure(
    session: &mut Session<'_>,
    authorization: Option<&String>,
    own: Option<Problem>,
) -> Error {
    let mut challenges = Vec::new();
    if let Some(url) = authorization {
        let fetched = session.post(url, None).await.and_then(|it| it.json::<Authorization>());
        challenges = fetched.map(|it| it.challenges).unwrap_or_default();
    }
    let of_challenge = challenges.into_iter().find_map(|it| {
        let port = if it.kind == Challenge::Http.name() { 80 } else { 443 };
        Some(Problem { port: Some(port), ..it.error? })
    });
    of_challenge.or(own).map_or(Error::Invalid, Error::from)
}
