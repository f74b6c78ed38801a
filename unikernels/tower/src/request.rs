//! A request as a tower service gets it. Its body may move to another task, so the handler that has
//! the [`Exchange`] reads on its behalf, and only when it is asked to.

use std::{
    cell::RefCell,
    pin::{Pin, pin},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Version};
use http_body::{Body, Frame, SizeHint};
use pinnace_http::{Error, Exchange, Request, Status, Transport};
use pinnace_runtime::memory::{self, Level};

/// The most bytes in one frame of a body.
const FRAME_LEN: usize = 16 << 10;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; FRAME_LEN]);
}

/// The body of a request. It is read from the client only as the service polls it.
pub struct RequestBody {
    /// `None` once the body has ended.
    pipe: Option<Arc<Mutex<Pipe>>>,
    remaining: Option<u64>,
}

/// What a body and its [`BodyPump`] share.
#[derive(Default)]
struct Pipe {
    frame: Option<Frame<Bytes>>,
    /// How the body ends, after any `frame`.
    end: Option<Result<(), Error>>,
    /// The task that waits for a frame.
    reader: Option<Waker>,
    pump: Option<Waker>,
}

/// A panic ends the guest, so the lock is never poisoned.
fn lock(pipe: &Mutex<Pipe>) -> MutexGuard<'_, Pipe> {
    pipe.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { pipe: shared, remaining } = self.get_mut();
        let Some(mut pipe) = shared.as_deref().map(lock) else { return Poll::Ready(None) };
        if let Some(frame) = pipe.frame.take() {
            let len = frame.data_ref().map_or(0, Bytes::len) as u64;
            *remaining = remaining.map(|left| left.saturating_sub(len));
            return Poll::Ready(Some(Ok(frame)));
        } else if let Some(end) = pipe.end {
            return Poll::Ready(end.err().map(Err));
        }
        if pipe.reader.replace(context.waker().clone()).is_none() {
            pipe.pump.take().into_iter().for_each(Waker::wake);
        }
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        self.pipe.as_deref().map(lock).is_none_or(|it| it.frame.is_none() && it.end == Some(Ok(())))
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}

/// Feeds a [`RequestBody`]. Dropping it makes the rest of that body an error.
pub struct BodyPump {
    pipe: Option<Arc<Mutex<Pipe>>>,
    /// How many bytes the service has been given.
    total: usize,
}

/// What a [`BodyPump`] has done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pumped {
    /// Nobody waits for the body.
    Nothing,
    /// The reader has something new.
    Moved,
    WaitsForClient,
}

impl BodyPump {
    /// Reads one frame, if the body has been polled for one.
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        exchange: &mut Exchange<'_, impl Transport>,
    ) -> Pumped {
        let Some(mut pipe) = self.pipe.as_deref().map(lock) else { return Pumped::Nothing };
        if pipe.reader.is_none() {
            pipe.pump = Some(context.waker().clone());
            return Pumped::Nothing;
        }
        let read = SCRATCH.with_borrow_mut(|buffer| {
            let len = pin!(exchange.read(buffer)).poll(context);
            len.map_ok(|len| Bytes::copy_from_slice(&buffer[..len]))
        });
        match read {
            Poll::Pending => return Pumped::WaitsForClient,
            Poll::Ready(Err(error)) => pipe.end = Some(Err(error)),
            Poll::Ready(Ok(bytes)) if bytes.is_empty() => {
                let trailers = header_map(exchange.take_trailers().as_headers().iter());
                pipe.frame = trailers.filter(|it| !it.is_empty()).map(Frame::trailers);
                pipe.end = Some(Ok(()));
            }
            Poll::Ready(Ok(_)) if !may_collect(self.total) => {
                pipe.end = Some(Err(exchange.refuse_as_busy()))
            }
            Poll::Ready(Ok(bytes)) => {
                self.total = self.total.saturating_add(bytes.len());
                pipe.frame = Some(Frame::data(bytes));
            }
        }
        pipe.reader.take().into_iter().for_each(Waker::wake);
        Pumped::Moved
    }

    /// Why the body could not be read, if that is so.
    pub fn failure(&self) -> Option<Error> {
        lock(self.pipe.as_deref()?).end?.err()
    }
}

impl Drop for BodyPump {
    fn drop(&mut self) {
        if let Some(mut pipe) = self.pipe.as_deref().map(lock) {
            pipe.end.get_or_insert(Err(Error::Disconnected));
            pipe.reader.take().into_iter().for_each(Waker::wake);
        }
    }
}

/// Whether a service that has had `total` bytes may have more. Most collect a body and then copy it,
/// and a crowd of uploads must not run the guest out of memory so.
fn may_collect(total: usize) -> bool {
    total == 0 || memory::has_room(total.min(memory::heap_len() / 4), Level::LargeBuffers)
}

/// Converts a request. It fails for a target that the `http` crate does not take.
pub fn convert(
    request: &Request<'_>,
    exchange: &Exchange<'_, impl Transport>,
) -> Result<(http::Request<RequestBody>, BodyPump), Status> {
    let pipe = (request.body_len() != Some(0)).then(Arc::default);
    let body = RequestBody { pipe: pipe.clone(), remaining: request.body_len() };
    let mut converted = http::Request::new(body);
    let target = match request.query() {
        None => request.path().parse(),
        Some(query) => [request.path(), "?", query].concat().try_into(),
    };
    *converted.uri_mut() = target.map_err(|_| Status::BAD_REQUEST)?;
    *converted.method_mut() = request.method().parse().map_err(|_| Status::BAD_REQUEST)?;
    *converted.headers_mut() = header_map(request.headers()).ok_or(Status::BAD_REQUEST)?;
    // The routes go by the host of a target that is a whole URL, and so must the service.
    if let Some(host) = request.host().filter(|it| request.header("host") != Some(it.as_bytes())) {
        converted.headers_mut().insert("host", host.parse().map_err(|_| Status::BAD_REQUEST)?);
    }
    *converted.version_mut() = match request.version() {
        "HTTP/2.0" => Version::HTTP_2,
        "HTTP/1.0" => Version::HTTP_10,
        _ => Version::HTTP_11,
    };
    if let Some(peer) = exchange.peer() {
        converted.extensions_mut().insert(peer);
        #[cfg(feature = "axum")]
        converted.extensions_mut().insert(axum::extract::ConnectInfo(peer));
    }
    Ok((converted, BodyPump { pipe, total: 0 }))
}

fn header_map<'a>(headers: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Option<HeaderMap> {
    let parse = |(name, value)| {
        Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value).ok()?))
    };
    let mut map = HeaderMap::with_capacity(headers.size_hint().0);
    for header in headers {
        let (name, value) = parse(header)?;
        map.append(name, value);
    }
    Some(map)
}
