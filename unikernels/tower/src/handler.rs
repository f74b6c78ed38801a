//! Calls a tower service, and sends its response.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll},
};

use bytes::Buf;
use http::{HeaderMap, header};
use http_body::{Body, Frame};
use pinnace_http::{
    Error, Exchange, Handler, Request, Sent, Status, Transport, headers::HeaderList,
};
use tower_service::Service;

use crate::request::{self, BodyPump, Pumped, RequestBody};

/// The error type that tower's services convert theirs to.
type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A tower service as a [`Handler`]. Each request gets a clone of the service.
///
/// An error from the service is printed, and the client gets 500. One from the response's body
/// resets the client's connection or stream. If the client leaves, the service's future is dropped.
#[derive(Clone, Debug)]
pub struct ServiceHandler<S>(pub S);

impl<S, B> Handler for ServiceHandler<S>
where
    S: Service<http::Request<RequestBody>, Response = http::Response<B>, Error: Into<BoxError>>
        + Clone,
    B: Body<Error: Into<BoxError>>,
{
    async fn handle(
        &self,
        request: &Request<'_>,
        mut exchange: Exchange<'_, impl Transport>,
    ) -> Result<Sent, Error> {
        let (converted, mut pump) = request::convert(request, &exchange)?;
        let outcome = {
            let mut call = pin!(async {
                let mut service = self.0.clone();
                poll_fn(|context| service.poll_ready(context)).await?;
                service.call(converted).await
            });
            drive(&mut pump, &mut exchange, |context| call.as_mut().poll(context)).await?
        };
        // A service calls any failure of the body a bad request, and the server knows better.
        pump.failure().map_or(Ok(()), Err)?;
        let (head, body) =
            outcome.map_err(|error| report("the service", error.into()))?.into_parts();
        let Some(status) = Status::new(head.status.as_u16()) else {
            return Err(report(
                "the service",
                format!("it answered with status {}", head.status).into(),
            ));
        };
        let (mut body, len) = {
            let len = declared_len(&head.headers, &body);
            (pin!(body), len)
        };
        let has_body = request.method() != "HEAD"
            && !matches!(status, Status::NO_CONTENT | Status::NOT_MODIFIED);
        // Most bodies are ready and in one piece, and can then be sent with their head.
        let mut first = match has_body {
            true => poll_fn(|context| Poll::Ready(body.as_mut().poll_frame(context))).await,
            false => Poll::Ready(None),
        };
        let headers = head.headers.iter().filter(|(name, _)| !is_set_by_server(name));
        let response = headers.fold(exchange.respond(status), |response, (name, value)| {
            response.header(name.as_str(), value)
        });
        drop(head);
        if let Poll::Ready(Some(Ok(frame))) = &first
            && let Some(data) = frame.data_ref()
            && len == Some(data.chunk().len() as u64)
        {
            return response.send(data.chunk()).await;
        }
        let mut sender = response.stream(len).await?;
        loop {
            let frame = match std::mem::replace(&mut first, Poll::Pending) {
                Poll::Ready(frame) => frame,
                Poll::Pending => next_frame(body.as_mut(), &mut pump, sender.exchange()).await?,
            };
            let Some(frame) = frame else { return sender.finish().await };
            match frame.map_err(|error| report("a response's body", error.into()))?.into_data() {
                Ok(mut data) => {
                    while let chunk @ [_, ..] = data.chunk() {
                        sender.write(chunk).await?;
                        data.advance(data.chunk().len());
                    }
                }
                Err(frame) => {
                    let trailers = header_list(frame.trailers_ref());
                    return sender.finish_with_trailers(trailers.as_headers()).await;
                }
            }
        }
    }
}

type BodyFrame<B> = Result<Frame<<B as Body>::Data>, <B as Body>::Error>;

fn next_frame<B: Body>(
    mut body: Pin<&mut B>,
    pump: &mut BodyPump,
    exchange: &mut Exchange<'_, impl Transport>,
) -> impl Future<Output = Result<Option<BodyFrame<B>>, Error>> {
    drive(pump, exchange, move |context| body.as_mut().poll_frame(context))
}

/// Waits for `poll`, and meanwhile reads the request's body as it is asked for. It fails if the
/// client leaves.
fn drive<T>(
    pump: &mut BodyPump,
    exchange: &mut Exchange<'_, impl Transport>,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> impl Future<Output = Result<T, Error>> {
    poll_fn(move |context| {
        loop {
            if let Poll::Ready(value) = poll(context) {
                return Poll::Ready(Ok(value));
            }
            match pump.poll(context, exchange) {
                Pumped::Moved => {}
                Pumped::WaitsForClient => return Poll::Pending,
                Pumped::Nothing => {
                    return exchange.poll_gone(context).map(|()| Err(Error::Disconnected));
                }
            }
        }
    })
}

/// The length that the client is told. There is none if trailers are announced, since in HTTP/1 only
/// a body of unknown length can have those.
fn declared_len(headers: &HeaderMap, body: &impl Body) -> Option<u64> {
    let stated = headers.get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    stated.or_else(|| body.size_hint().exact()).filter(|_| !headers.contains_key(header::TRAILER))
}

fn is_set_by_server(name: &header::HeaderName) -> bool {
    [
        header::CONNECTION,
        header::CONTENT_LENGTH,
        header::DATE,
        header::SERVER,
        header::TRANSFER_ENCODING,
    ]
    .contains(name)
}

fn header_list(headers: Option<&HeaderMap>) -> HeaderList {
    let mut list = HeaderList::default();
    for (name, value) in headers.into_iter().flatten().filter(|(name, _)| !is_set_by_server(name)) {
        list.push(name.as_ref(), value.as_bytes());
    }
    list
}

/// Prints an error, and returns the one that makes the client get 500 if that is still possible.
#[cold]
fn report(source: &str, error: BoxError) -> Error {
    // The text may quote a client, who must not be able to add a line to the log.
    pinnace_runtime::println!("warning: {source} failed: {:?}", error.to_string());
    Status::INTERNAL_SERVER_ERROR.into()
}
