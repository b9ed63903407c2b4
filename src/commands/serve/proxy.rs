//! The proxy on the loopback. It takes requests only from the user's own processes, and only for the manifests' hosts.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http::header::PROXY_AUTHORIZATION;
use http::{Method, Request, StatusCode, Uri};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

use super::page;
use super::shared::Shared;
use super::site::Site;
use crate::analysis::routing::names_under;
use crate::analysis::routing::topology::ANY_HOST;
use crate::runtime::relay::{self, Response, owner};

pub const ANOTHER_USER: &str = "this port serves only the user who runs `gatelab serve`";

async fn next_client(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) if stream.set_nodelay(true).is_ok() => return stream,
            _ => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

pub async fn listen(listener: TcpListener, shared: Arc<Shared>) {
    loop {
        let stream = next_client(&listener).await;
        let shared = shared.clone();
        tokio::spawn(async move {
            let client = Arc::new(Client { shared, is_own: owner::is_own(&stream).await, sites: Mutex::default() });
            relay::serve(stream, move |request| client.clone().answer(request)).await;
        });
    }
}

/// Leads each connection to the TCP listener on `port`.
pub async fn listen_for_tcp(listener: TcpListener, shared: Arc<Shared>, port: u16) {
    loop {
        let stream = next_client(&listener).await;
        let site = Site::new(shared.clone(), &names_under(ANY_HOST)[0], port);
        tokio::spawn(async move {
            if owner::is_own(&stream).await {
                site.take_connection(Box::new(stream)).await;
            }
        });
    }
}

/// One connection to the proxy.
struct Client {
    shared: Arc<Shared>,
    is_own: bool,
    /// A client sends plain requests for any host over the same connection.
    sites: Mutex<HashMap<(String, u16), Arc<Site>>>,
}

impl Client {
    async fn answer(self: Arc<Self>, mut request: Request<Incoming>) -> Response {
        // A request for a proxy has its host in its first line, which no web page can bring about.
        let Some(authority) = request.uri().authority().cloned() else {
            return page::answer(&self.shared, &request.into_parts().0, self.is_own);
        };
        if !self.is_own {
            return relay::text(StatusCode::FORBIDDEN, ANOTHER_USER);
        }
        let host = authority.host().trim_end_matches('.').to_lowercase();
        let port = authority.port_u16().unwrap_or(if request.uri().scheme_str() == Some("https") { 443 } else { 80 });
        let routes = self.shared.routes();
        if routes.entrances.find(&host, port).is_none() && routes.issuers.scheme(&host, port).is_none() {
            let refusal = format!("no route in the manifests is for {host} on port {port}");
            return Site::new(self.shared.clone(), &host, port).refuse(&request, StatusCode::FORBIDDEN, refusal);
        }
        if request.method() == Method::CONNECT {
            let site = Site::new(self.shared.clone(), &host, port);
            tokio::spawn(async move {
                if let Ok(tunnel) = hyper::upgrade::on(request).await {
                    site.take_connection(Box::new(TokioIo::new(tunnel))).await;
                }
            });
            return Response::default();
        }
        *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        request.headers_mut().remove(PROXY_AUTHORIZATION);
        request.headers_mut().remove("proxy-connection");
        self.site(host, port).answer(request).await
    }

    fn site(&self, host: String, port: u16) -> Arc<Site> {
        let mut sites = self.sites.lock().unwrap_or_else(PoisonError::into_inner);
        sites.entry((host, port)).or_insert_with_key(|(host, port)| Site::new(self.shared.clone(), host, *port)).clone()
    }
}
