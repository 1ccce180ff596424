use std::{os::unix::fs::PermissionsExt, sync::Arc, time::Duration};

use rcgen::SigningKey;
use tokio::{io::AsyncReadExt, net::TcpListener};

use super::{
    certificate::{LIFETIME, Subject},
    disk::Document,
    join::{Grant, Request, challenge},
    *,
};
use crate::{api::Labels, protocol::Wire};

const HOUR: Duration = Duration::from_hours(1);

struct Server {
    secrets: Secrets,
    acceptor: Acceptor,
    listener: TcpListener,
    address: String,
}

impl Server {
    async fn new() -> Self {
        Self::with(&Credentials::server(&Secrets::generate().unwrap(), "a", &["localhost".into()]).unwrap()).await
    }

    async fn with(credentials: &Arc<Credentials>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        Self {
            secrets: credentials.secrets().clone(),
            acceptor: Acceptor::new(credentials).unwrap(),
            listener,
            address,
        }
    }

    fn token(&self) -> Token {
        Token::mint(&self.secrets, HOUR, None, Labels::default()).unwrap()
    }

    async fn accept(&self) -> Result<Accepted, Error> {
        self.acceptor.accept(self.listener.accept().await.unwrap().0).await
    }

    async fn answer(&self, verdict: Result<(), Denial>) -> Result<Applicant, Error> {
        let Accepted::Join(join) = self.accept().await? else { panic!("not a join") };
        join.serve(async |_| verdict).await
    }

    async fn join(&self, node: &NodeIdentity, token: &Token, name: &str) -> Result<Applicant, Error> {
        let (joined, served) = tokio::join!(node.join(&self.address, token, name), self.answer(Ok(())));
        joined.and(served)
    }

    async fn node(&self, name: &str) -> NodeIdentity {
        let node = NodeIdentity::in_memory().unwrap();
        self.join(&node, &self.token(), name).await.unwrap();
        node
    }
}

fn subject(role: Role, lifetime: Duration) -> Subject {
    Subject { role, name: "n1".into(), hosts: Vec::new(), lifetime }
}

#[tokio::test]
async fn a_machine_joins_restarts_and_dials_as_itself() {
    let (server, dir) = (Server::new().await, tempfile::tempdir().unwrap());
    let labels = Labels::from([("zone".into(), "a".into())]);
    let token = Token::mint(&server.secrets, HOUR, Some("n1".into()), labels.clone()).unwrap();
    let before_the_join = NodeIdentity::open(dir.path()).unwrap();
    let first = server.join(&NodeIdentity::open(dir.path()).unwrap(), &token, "n1").await.unwrap();
    assert_eq!((first.token.as_ref(), &first.labels), (Some(&token.claims().id), &labels));
    assert_eq!(server.join(&before_the_join, &token, "n1").await.unwrap(), first);
    assert_eq!(dir.path().join("identity.json").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let node = NodeIdentity::open(dir.path()).unwrap();
    assert!(!node.needs_join());
    let (wire, accepted) = tokio::join!(node.dial(&server.address), server.accept());
    let Ok(Accepted::Agent(peer, stream)) = accepted else { panic!("not a session") };
    assert_eq!((peer.name.as_str(), peer.key, peer.cluster.as_str()), ("n1", first.key, server.secrets.cluster()));
    let (session, cheapest) = (stream.get_ref().1, (rustls::NamedGroup::X25519, rustls::HandshakeKind::Full));
    assert_eq!((session.negotiated_key_exchange_group().unwrap().name(), session.handshake_kind().unwrap()), cheapest);
    Wire::new(stream, 64).send(&7).await.unwrap();
    assert_eq!(wire.unwrap().receive::<u8>().await.unwrap(), 7);
}

#[tokio::test]
async fn a_token_is_not_sent_to_another_cluster() {
    let (ours, theirs) = (Server::new().await, Server::new().await);
    let (node, token) = (NodeIdentity::in_memory().unwrap(), ours.token());
    let (joined, accepted) = tokio::join!(node.join(&theirs.address, &token, "n1"), theirs.accept());
    assert!(matches!(joined, Err(Error::Untrusted { .. })));
    assert!(accepted.is_err(), "the handshake must not complete");
}

#[tokio::test]
async fn bad_tokens_are_refused_with_the_cause() {
    let (server, node) = (Server::new().await, NodeIdentity::in_memory().unwrap());
    let mint = |ttl, name: &str| Token::mint(&server.secrets, ttl, Some(name.into()), Labels::default()).unwrap();
    let (pinned, open) = (mint(HOUR, "other"), server.token());
    let signature = pinned.expose().rsplit_once('.').unwrap().1;
    let altered = format!("{}.{signature}", open.expose().rsplit_once('.').unwrap().0).parse().unwrap();
    for (token, cause) in
        [(mint(Duration::ZERO, "n1"), "expired"), (pinned, "for the node other"), (altered, "altered")]
    {
        let error = server.join(&node, &token, "n1").await.unwrap_err();
        assert!(error.to_string().contains(cause) && !error.is_transient(), "{error}");
    }
    assert!(node.needs_join());
}

#[test]
fn a_token_parses_only_whole_and_is_not_logged() {
    let secrets = Secrets::generate().unwrap();
    let token = Token::mint(&secrets, HOUR, None, Labels::default()).unwrap();
    let text = token.expose();
    assert_eq!(format!(" {text}\n").parse::<Token>().unwrap().claims(), token.claims());
    assert!((0..text.len()).all(|end| text[..end].parse::<Token>().is_err()));
    assert_eq!(format!("{token:?}"), format!("Token {}", token.claims().id));
    assert!(Token::mint(&secrets, Duration::MAX, None, Labels::default()).is_err());
    assert!(Token::mint(&secrets, HOUR, None, Labels::from([("k".into(), "v".repeat(9000))])).is_err());
}

#[test]
fn a_token_file_reads_the_same_however_it_was_saved() {
    let token = Token::mint(&Secrets::generate().unwrap(), HOUR, None, Labels::default()).unwrap();
    let (text, file) = (token.expose(), tempfile::NamedTempFile::new().unwrap());
    let powershell = format!("\u{feff}{text}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let typed = [format!("\u{feff}{text}"), format!("{}\r\n  {}\r\n", &text[..80], &text[80..]), format!("'{text}'\n")];
    for saved in typed.map(String::into_bytes).into_iter().chain([powershell]) {
        std::fs::write(&file, saved).unwrap();
        assert_eq!(Token::read(file.path()).unwrap().expose(), text);
    }
    assert!(Token::read("/dev/zero".as_ref()).unwrap_err().to_string().contains("not a whole join token"));
}

#[test]
fn node_names_are_dns_names() {
    assert!(["a", "web-1.example.com", &"a".repeat(253)].iter().all(|name| check_node_name(name).is_ok()));
    assert!(["", "A", "a..b", "-a", "a-", "../a", "a b", &"a".repeat(254)].iter().all(|n| check_node_name(n).is_err()));
}

#[tokio::test]
async fn a_request_must_prove_its_key_and_its_name() {
    let server = Server::new().await;
    let (node, other) = (server.node("n1").await, NodeIdentity::in_memory().unwrap());
    let token = Some(server.token().expose().to_owned());
    let cases = [
        (token.clone(), "n1", &other, &node, "did not prove"),
        (token, "../n1", &node, &node, "not a node name"),
        (None, "n2", &node, &node, "neither a token"),
        (None, "n1", &other, &other, "neither a token"),
        (Some("x".repeat(20_000)), "n1", &node, &node, "too big"),
    ];
    for (token, name, owner, signer, cause) in cases {
        let ask = async {
            let stream = node.valid().unwrap().1.dial(&server.address, Protocol::Join).await.unwrap();
            let proof = signer.key().sign(&challenge(stream.get_ref().1).unwrap()).unwrap().into();
            let request =
                Request { token, name: name.into(), key: owner.key().public_key_raw().to_vec().into(), proof };
            let mut wire = Wire::new(stream, 1 << 20);
            let _ = wire.send(&request).await;
            wire
        };
        let error = tokio::join!(ask, server.answer(Ok(()))).1.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_due_certificate_is_renewed_unless_the_node_is_gone() {
    let (server, node) = (Server::new().await, NodeIdentity::in_memory().unwrap());
    let certificate = subject(Role::Node, Duration::from_mins(10)).issue(&server.secrets, node.key()).unwrap().pem();
    node.adopt(Grant { certificate, ca: server.secrets.ca_pem().into() }).await.unwrap();
    let old = node.certificate().unwrap();
    assert_eq!(old.expires.as_second() - old.renew_at.as_second(), 400);
    assert_eq!([old.valid_from - HOUR, old.valid_from, old.renew_at].map(|now| old.is_due(now)), [true, false, true]);

    for (denial, transient) in [(Denial::Refused("deleted".into()), false), (Denial::TryAgain("later".into()), true)] {
        let (renewed, _) = tokio::join!(node.renew(&server.address), server.answer(Err(denial)));
        assert_eq!(renewed.unwrap_err().is_transient(), transient);
        assert_eq!(node.certificate().unwrap(), old);
    }
    let (renewed, applicant) = tokio::join!(node.renew(&server.address), server.answer(Ok(())));
    renewed.unwrap();
    assert_eq!(applicant.unwrap(), Applicant { token: None, name: "n1".into(), key: old.key, labels: Labels::new() });
    assert!(node.certificate().unwrap().expires > old.expires);
}

#[tokio::test]
async fn a_node_renews_by_itself_at_the_first_server_that_agrees() {
    let server = Server::new().await;
    let node = server.node("n1").await;
    node.make_due();
    let answer = async {
        server.answer(Err(Denial::TryAgain("no leader".into()))).await.unwrap_err();
        server.answer(Ok(())).await.unwrap();
        while node.certificate().unwrap().renew_at <= jiff::Timestamp::now() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    };
    tokio::select! {
        () = node.keep_renewed(|| vec![server.address.clone(); 2]) => panic!("it must not return"),
        renewed = within(Duration::from_mins(1), answer) => renewed.unwrap(),
    }
}

#[tokio::test]
async fn an_expired_node_joins_again_with_the_same_key() {
    let (server, node) = (Server::new().await, NodeIdentity::in_memory().unwrap());
    let certificate = subject(Role::Node, Duration::ZERO).issue(&server.secrets, node.key()).unwrap().pem();
    node.adopt(Grant { certificate, ca: server.secrets.ca_pem().into() }).await.unwrap();
    assert!(node.needs_join() && matches!(node.dial(&server.address).await, Err(Error::Expired(_))));
    let key = node.certificate().unwrap().key;
    assert_eq!(server.join(&node, &server.token(), "n1").await.unwrap().key, key);
    assert!(!node.needs_join());
}

#[tokio::test]
async fn each_protocol_admits_only_its_role() {
    let server = Server::new().await;
    let dialer = |credentials: Result<_, _>| Dialer::new(&credentials.unwrap()).unwrap();
    let pin = Fingerprint::of(server.secrets.ca());
    let foreign = Credentials::operator(&Secrets::generate().unwrap(), "me").unwrap();
    use Protocol::{Agent, Http, Join, Operator, Peer};
    let callers = [
        (Dialer::pinned(pin, None).unwrap(), vec![Join, Http]),
        (server.node("n1").await.valid().unwrap().1, vec![Join, Agent, Http]),
        (dialer(Credentials::server(&server.secrets, "b", &[])), vec![Peer, Http]),
        (dialer(Credentials::operator(&server.secrets, "me")), vec![Operator, Http]),
        (Dialer::pinned(pin, Some(foreign)).unwrap(), vec![Http]),
    ];
    let authority = Authority::from_pem(server.secrets.ca_pem()).unwrap();
    for (dialer, allowed) in callers {
        for protocol in Protocol::ALL {
            let (_stream, accepted) = tokio::join!(dialer.dial(&server.address, protocol), server.accept());
            assert_eq!(accepted.is_ok(), allowed.contains(&protocol), "{protocol:?} among {allowed:?}");
            // HTTP lets any certificate through the handshake, for the API server's sake, and judges it afterwards.
            if let Ok(Accepted::Http(stream)) = accepted {
                let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
                assert_eq!(authority.operator(chain).is_some(), allowed.contains(&Operator), "{allowed:?}");
            }
        }
    }
}

#[tokio::test]
async fn a_node_cannot_pose_as_a_server() {
    let secrets = Secrets::generate().unwrap();
    let impostor = Server::with(&Credentials::new(&secrets, subject(Role::Node, LIFETIME)).unwrap()).await;
    let dialer = Dialer::pinned(Fingerprint::of(secrets.ca()), None).unwrap();
    assert!(tokio::join!(dialer.dial(&impostor.address, Protocol::Join), impostor.accept()).0.is_err());
}

#[tokio::test]
async fn a_server_renews_its_certificate_when_due() {
    for (lifetime, renews) in [(LIFETIME, false), (Duration::from_secs(2), true)] {
        let credentials = Credentials::new(&Secrets::generate().unwrap(), subject(Role::Server, lifetime)).unwrap();
        let resolve = || rustls::client::ResolvesClientCert::resolve(&*credentials, &[], &[]).unwrap().cert[0].clone();
        assert_eq!(resolve() != resolve(), renews);
    }
}

#[tokio::test]
async fn a_caller_that_does_not_speak_tls_is_dropped() {
    let server = Server::new().await;
    let mut socket = tokio::net::TcpStream::connect(&server.address).await.unwrap();
    tokio::io::AsyncWriteExt::write_all(&mut socket, b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    assert!(matches!(server.accept().await, Err(Error::Connection(_))));
    assert!(socket.read_to_end(&mut Vec::new()).await.is_ok());
}

#[test]
fn secrets_are_stored_once_and_a_newer_format_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("data/secrets.json");
    let (first, second) = (Secrets::generate().unwrap(), Secrets::generate().unwrap());
    assert_eq!(Secrets::load(&path).unwrap(), None);
    assert_eq!(first.clone().store_if_absent(&path).unwrap(), first);
    let loaded = second.clone().store_if_absent(&path).unwrap();
    assert_eq!((&loaded, loaded.hash(b"x")), (&first, first.hash(b"x")));
    assert_ne!(first.hash(b"x"), second.hash(b"x"));
    let error = |json: &[u8]| Secrets::from_json(json, "here").unwrap_err().to_string();
    assert!(error(br#"{"format": 2}"#).contains("upgrade"));
    assert!(error(&first.to_json()[..100]).contains("damaged"));
}
