//! The static files of an image as a tower service.

use std::{
    cell::LazyCell,
    collections::VecDeque,
    convert::Infallible,
    future::{Ready, ready},
    net::SocketAddr,
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Response, StatusCode, header};
use http_body::{Body, Frame, SizeHint};
use pinnace_abi::archive::Archive;
use pinnace_http::{
    Error, Request, Status, Version,
    dispatch::{Adapter, ResponseState, dispatch},
    headers::{HeaderList, Headers},
    stream::{BodyLength, Data, RequestStream},
};
use pinnace_web::{Settings, Site};
use tower_service::Service;

thread_local! {
    /// A router must be `Sync`, and a site is not. A damaged archive has stopped the server already.
    static SITE: LazyCell<Option<Site>> = LazyCell::new(|| {
        let archive = Archive::open(pinnace_runtime::archive()).ok()?;
        Some(Site::new(archive, &Settings::from_bytes(archive.settings()).ok()?))
    });
}

/// Serves the files of the project's `site` folder, with their index pages, compression, ranges and
/// validators. Use it as a router's fallback, or nest it under a path.
#[derive(Clone, Copy, Debug, Default)]
pub struct SiteService;

impl<B> Service<http::Request<B>> for SiteService {
    type Response = Response<SiteBody>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        ready(Ok(respond(&request.into_parts().0)))
    }
}

fn respond(head: &http::request::Parts) -> Response<SiteBody> {
    let mut headers = HeaderList::default();
    head.headers.iter().for_each(|(name, value)| headers.push(name.as_ref(), value.as_bytes()));
    let (method, target) =
        (head.method.as_str(), head.uri.path_and_query().map_or("/", |it| it.as_str()));
    let request =
        Request::new(method, None, target, Version::Http11, headers.as_headers(), Some(0));
    let (mut recorder, mut state) = (Adapter(Recorder::default()), ResponseState::default());
    // The files are in memory, and the recorder never waits.
    let outcome = SITE.with(|site| {
        let answer = pin!(dispatch(site.as_ref()?, &request, u64::MAX, &mut recorder, &mut state));
        Some(answer.poll(&mut Context::from_waker(Waker::noop())))
    });
    if outcome != Some(Poll::Ready(Ok(()))) {
        recorder.0.begin_head(Status::INTERNAL_SERVER_ERROR);
    }
    let mut response = recorder.0.response;
    if let Some(location) = response.headers_mut().get_mut(header::LOCATION) {
        *location = relative(location).unwrap_or_else(|| location.clone());
    }
    response
}

/// Makes the redirect from `/a/b` to `/a/b/` relative, since a router may have taken a prefix off the path.
fn relative(location: &HeaderValue) -> Option<HeaderValue> {
    let text = location.to_str().ok()?;
    let folder = text.split('?').next()?.strip_suffix('/')?;
    format!(".{}", &text[folder.rfind('/')?..]).try_into().ok()
}

/// The body of a response from [`SiteService`]. It refers to the file in the image.
#[derive(Debug, Default)]
pub struct SiteBody(VecDeque<Bytes>);

impl Body for SiteBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.pop_front().map(|part| Ok(Frame::data(part))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.iter().map(|part| part.len() as u64).sum())
    }
}

/// A stream that has no request body, and keeps the response.
#[derive(Default)]
struct Recorder {
    response: Response<SiteBody>,
    /// The header that is being added.
    name: Option<HeaderName>,
    value: Vec<u8>,
}

impl RequestStream for Recorder {
    fn peer(&self) -> Option<SocketAddr> {
        None
    }

    fn is_secure(&self) -> bool {
        false
    }

    fn poll_gone(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }

    async fn send_continue(&mut self) -> Result<(), Error> {
        Ok(())
    }

    async fn read_body(&mut self, _: &mut [u8]) -> Result<usize, Error> {
        Ok(0)
    }

    fn take_trailers(&mut self) -> HeaderList {
        HeaderList::default()
    }

    fn abandon_request(&mut self) {}

    fn begin_head(&mut self, status: Status) {
        self.response = Response::default();
        *self.response.status_mut() = StatusCode::from_u16(status.code()).unwrap_or_default();
    }

    fn begin_header(&mut self, name: &[u8]) -> &mut Vec<u8> {
        self.name = HeaderName::from_bytes(name).ok();
        self.value.clear();
        &mut self.value
    }

    fn end_header(&mut self) {
        if let (Some(name), Ok(value)) = (self.name.take(), HeaderValue::from_bytes(&self.value)) {
            self.response.headers_mut().append(name, value);
        }
    }

    fn end_head(&mut self, length: BodyLength, _: bool) {
        if let BodyLength::Known(len) = length {
            self.response.headers_mut().insert(header::CONTENT_LENGTH, len.into());
        }
    }

    async fn send_head(&mut self) -> Result<(), Error> {
        Ok(())
    }

    async fn reserve(&mut self, wanted: usize) -> Result<usize, Error> {
        Ok(wanted)
    }

    async fn send_data(&mut self, data: Data<'_>) -> Result<(), Error> {
        self.response.body_mut().0.push_back(match data {
            Data::Borrowed(bytes) => Bytes::copy_from_slice(bytes),
            Data::Static(bytes) => Bytes::from_static(bytes),
        });
        Ok(())
    }

    async fn end_body(&mut self, _: Headers<'_>) -> Result<(), Error> {
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Error> {
        Ok(())
    }

    async fn upgrade(&mut self) -> Result<&[u8], Error> {
        Err(Error::BadField)
    }
}
