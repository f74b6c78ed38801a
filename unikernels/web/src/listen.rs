//! Joins the HTTP server to the runtime's sockets: one small task for each connection.

use alloc::boxed::Box;

use pinnace_http::{Handler, Server, Transport};
use pinnace_runtime::net::{self, TcpListener, TcpStream};

use crate::{
    Error, Settings,
    connection::Connection,
    desks::{Desks, Queue},
};

const BACKLOG: usize = 1024;

/// Serves `handler` until the guest is asked to drain. Requests under way then finish.
pub async fn serve(settings: &Settings, handler: impl Handler + 'static) -> Result<(), Error> {
    let limits = settings.limits();
    // Connections outlive this call, and the guest ends with them.
    let shared = &*Box::leak(Box::new((Server::new(limits), handler, Queue::default())));
    let answer = move |mut connection: Connection| async move {
        let outcome = shared.0.answer(&mut connection, &shared.1).await;
        (connection, outcome)
    };
    let desks = &*Box::leak(Box::new(Desks::new()));
    let task = move |stream: TcpStream| async move {
        let mut connection = Connection::new(stream, &shared.2);
        shared.0.greet(&mut connection);
        while connection.readable().await == Ok(true) {
            shared.2.enter().await;
            connection.sit_down();
            let outcome;
            (connection, outcome) = desks.run(move || answer(connection)).await;
            connection.get_up();
            shared.2.leave();
            match outcome {
                Ok(true) => {}
                Ok(false) => return,
                Err(_) => return connection.abort(),
            }
        }
    };

    let count = settings.max_connections.map(|count| count.get() as usize);
    let memory = net::limit_connections(count, size_of_result(&task))?;
    shared.2.open((memory / (Server::ANSWER_FOOTPRINT + size_of_result(&answer))).max(1));
    let mut listener = TcpListener::bind(settings.port.get(), BACKLOG)?;
    while let Some(mut stream) = listener.accept().await {
        stream.set_user_timeout(Some(limits.send_timeout));
        pinnace_runtime::spawn(task(stream));
    }
    Ok(())
}

fn size_of_result<A, T>(_: &impl Fn(A) -> T) -> usize {
    size_of::<T>()
}
