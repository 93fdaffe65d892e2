//! The two handshakes of a terminated connection.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::Acceptor;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use super::judge::Site;
use super::plan::{Termination, one_loopback};
use super::verify::Verifier;
use super::{Ends, Stream};
use crate::contract::{Destination, Target};
use crate::egress::inspect::Violation;
use crate::profiles::roots;

const H2: &[u8] = b"h2";
const HTTP1: &[u8] = b"http/1.1";

pub enum Failure {
    Violation(Violation),
    /// The task's client broke the handshake off.
    Untrusted,
    Other(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Other(error)
    }
}

/// Made at the first handshake, since reading the roots takes milliseconds.
#[derive(Default)]
pub struct Tls {
    client: OnceCell<ClientConfig>,
    servers: RefCell<HashMap<Target, ServerConfig>>,
}

impl Tls {
    /// The server's handshake comes first, so that the task is offered the protocol that it chose.
    /// `dialled` is the server's address.
    pub async fn terminate(
        &self,
        plan: &Termination,
        site: &Site,
        task: Stream,
        server: Stream,
        dialled: IpAddr,
    ) -> Result<Ends, Failure> {
        let start = LazyConfigAcceptor::new(Acceptor::default(), task).await;
        let start = start.or(Err(Failure::Violation(Violation::Unreadable)))?;
        let hello = start.client_hello();
        let name = match (hello.server_name(), &site.request.target) {
            (Some(name), _) if !site.is_named(name) => {
                return Err(Failure::Violation(Violation::ServerName(name.to_owned())));
            }
            (Some(name), _) => name.to_owned(),
            (None, Target::Name(name)) => name.to_string(),
            (None, Target::Address(address)) => address.to_string(),
            (None, _) => dialled.to_string(),
        };
        let name = ServerName::try_from(name).map_err(io::Error::other)?;
        let offered: Vec<_> = hello.alpn().into_iter().flatten().map(<[u8]>::to_vec).collect();

        let mut client = self.client(plan)?;
        client.alpn_protocols =
            offered.iter().filter(|it| [H2, HTTP1].contains(&&it[..])).cloned().collect();
        let server = TlsConnector::from(Arc::new(client)).connect(name, server).await;
        let h2 = match &server {
            Ok(server) => server.get_ref().1.alpn_protocol() == Some(H2),
            Err(_) => offered.iter().any(|it| it == H2),
        };
        let mut config = self.server(plan, &site.request.destination())?;
        config.alpn_protocols =
            offered.into_iter().filter(|it| it == if h2 { H2 } else { HTTP1 }).collect();
        let task = start.into_stream(Arc::new(config)).await.or(Err(Failure::Untrusted))?;
        let server =
            server.map(|server| Box::new(server) as Stream).map_err(|error| error.to_string());
        Ok(Ends { task: Box::new(task), server, h2, secure: true })
    }

    fn client(&self, plan: &Termination) -> io::Result<ClientConfig> {
        if let Some(config) = self.client.get() {
            return Ok(config.clone());
        }
        let certificates: Vec<CertificateDer<'_>> =
            roots::read_all(&plan.roots).into_iter().map(Into::into).collect();
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        let verifier = Arc::new(Verifier { store, certificates, provider: provider() });
        let builder =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        Ok(self.client.get_or_init(|| builder.with_no_client_auth()).clone())
    }

    fn server(&self, plan: &Termination, to: &Destination) -> io::Result<ServerConfig> {
        let target = one_loopback(to).target;
        if let Some(config) = self.servers.borrow().get(&target) {
            return Ok(config.clone());
        }
        let names = match &target {
            Target::Name(name) => vec![name.to_string()],
            Target::Address(address) => vec![address.to_string()],
            _ => ["localhost", "127.0.0.1", "::1"].map(str::to_owned).into(),
        };
        let certificate = Arc::new(SingleCertAndKey::from(plan.authority.issue(names)?));
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = builder
            .map_err(io::Error::other)?
            .with_no_client_auth()
            .with_cert_resolver(certificate);
        Ok(self.servers.borrow_mut().entry(target).or_insert(config).clone())
    }
}

/// Named outright, since a program that embeds Pinfold may have chosen another for itself.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, as docs/network.md says")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
