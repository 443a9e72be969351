//! The ways in: SSH, client certificates, cookies and proxies.

use lockstep::source::git::Login;
use lockstep::source::http::{Proxy, Route};

use super::*;
use crate::support::{SshServer, Tunnel};

#[tokio::test]
async fn ssh_takes_each_kind_of_key_and_of_known_hosts_line_and_fetches_only_what_is_new() {
    for speaks_version_2 in [true, false] {
        let (Some(sshd), git) = (SshServer::start(speaks_version_2).await, GitServer::start()) else {
            return;
        };
        let (url, kept) = (sshd.url(&git.work_tree()), Kept::default());
        let mut revision = None;
        for (options, password, known_hosts) in [
            ("-t ed25519", "", sshd.known_host("rsa")),
            ("-t ed25519 -a 1", "open sesame", sshd.hashed_known_host("ecdsa")),
            ("-t ecdsa -b 384 -m PKCS8", "", sshd.known_host("ed25519").replace("127.0.0.1", "127.*")),
            (
                "-t rsa -b 2048 -m PEM",
                "open sesame",
                format!("@cert-authority {}", sshd.known_host("authority")),
            ),
        ] {
            git.commit(&[("a", Some(options))]);
            let identity = sshd.new_identity(options, password);
            let secret = [("identity", &*identity), ("known_hosts", &known_hosts), ("password", password)];
            let next = |known_revision| Request {
                known_revision,
                kept: kept.clone(),
                ..request(&url, &secret, main_branch())
            };
            let snapshot =
                send(next(revision)).await.unwrap_or_else(|error| panic!("{options}: {error}")).unwrap();
            assert_eq!(text(&snapshot), options);
            revision = Some(snapshot.revision);
            assert!(send(next(revision.clone())).await.unwrap().is_none());
        }
        // Falling back to a whole fetch would take another.
        assert_eq!(sshd.connections(), 8);
    }
}

#[tokio::test]
async fn each_way_for_ssh_to_fail_is_named_and_a_path_is_no_command() {
    let (Some(sshd), git) = (SshServer::start(true).await, GitServer::start()) else { return };
    git.commit(&[]);
    let (url, host) = (sshd.url(&git.work_tree()), sshd.known_host("ed25519"));
    let (plain, locked) =
        (sshd.new_identity("-t ed25519", ""), sshd.new_identity("-t ed25519 -a 1", "right"));
    let elsewhere = host.replace(&format!("]:{}", sshd.port), "]:1");
    let revoked_authority = format!("@cert-authority {0}@revoked {0}", sshd.known_host("authority"));
    for (identity, password, known_hosts, cause) in [
        (&plain, "", &elsewhere, "known_hosts has no key for [127.0.0.1]:"),
        (&plain, "", &format!("@cert-authority {}", sshd.known_host("ecdsa")), "known_hosts has no key"),
        (&plain, "", &sshd.known_host("authority"), "which is not the one in known_hosts"),
        (&plain, "", &format!("{host}@revoked {host}"), "which known_hosts revokes"),
        (&plain, "", &revoked_authority, "which known_hosts revokes"),
        (&sshd.unauthorized_identity(), "", &host, "the server refuses the SSH key"),
        (&locked, "", &host, "there is no password for it"),
        (&locked, "wrong", &host, "cannot be decrypted with its password"),
        (&host, "", &host, "is not a private key"),
    ] {
        let secret = [("identity", identity.as_str()), ("known_hosts", known_hosts), ("password", password)];
        let message = failure(request(&url, &secret, main_branch())).await;
        assert!(message.contains(cause), "{message}, not {cause}");
    }

    let secret = [("identity", &*plain), ("known_hosts", &host)];
    let message = failure(request(&format!("{url}-absent"), &secret, main_branch())).await;
    assert!(message.contains("does not appear to be a git repository"), "{message}");
    let odd = git.work_tree().with_file_name("it's $HOME; !a");
    symlink(git.work_tree(), &odd).unwrap();
    assert!(send(request(&sshd.url(&odd), &secret, main_branch())).await.is_ok());
}

#[tokio::test]
async fn a_proxy_carries_https_and_ssh_and_is_never_bypassed() {
    let (Some(sshd), (git, authority)) = (SshServer::start(true).await, GitServer::start_with_tls()) else {
        return;
    };
    git.commit(&[]);
    let (tunnel, identity, host) =
        (Tunnel::start().await, sshd.new_identity("-t ed25519", ""), sshd.known_host("ed25519"));
    let secret = [("ca.crt", &*authority), ("identity", &identity), ("known_hosts", &host)];
    for url in [git.url(), sshd.url(&git.work_tree())] {
        for address in ["http", "socks5"].map(|scheme| format!("{scheme}://{}", tunnel.address)) {
            let through = |password| {
                let login =
                    entries(&[("address", &address), ("username", Tunnel::USER), ("password", password)]);
                let direct = request(&url, &secret, main_branch());
                Request { remote: direct.remote.through(Some(Proxy::from_secret(&login).unwrap())), ..direct }
            };
            let before = tunnel.connections();
            send(through(Tunnel::PASSWORD))
                .await
                .unwrap_or_else(|error| panic!("{url} by {address}: {error}"));
            assert!(tunnel.connections() > before);
            assert!(!failure(through("hunter2")).await.contains("hunter2"));
        }
    }
}

#[tokio::test]
async fn a_server_may_ask_for_a_client_certificate_and_a_bearer_token() {
    let client = rcgen::generate_simple_self_signed(["client".to_owned()]).unwrap();
    let (server, authority) = GitServer::start_with_tls_for(Some(client.cert.der()));
    server.commit(&[]);
    server.require_authorization("Bearer token");
    let (certificate, key) = (client.cert.pem(), client.signing_key.serialize_pem());
    let secret =
        [("ca.crt", &*authority), ("tls.crt", &certificate), ("tls.key", &key), ("bearerToken", "token")];
    assert!(send(request(&server.url(), &secret, main_branch())).await.is_ok());
    assert!(failure(request(&server.url(), &secret[..3], main_branch())).await.contains("401"));
    assert!(send(request(&server.url(), &[secret[0], secret[3]], main_branch())).await.is_err());
}

#[tokio::test]
async fn secrets_saved_on_windows_work_like_clean_ones() {
    let client = rcgen::generate_simple_self_signed(["client".to_owned()]).unwrap();
    let (server, authority) = GitServer::start_with_tls_for(Some(client.cert.der()));
    server.commit(&[]);
    server.require_authorization("Bearer token");
    let Some(sshd) = SshServer::start(true).await else { return };
    let saved = [
        ("ca.crt", authority),
        ("tls.crt", client.cert.pem()),
        ("tls.key", client.signing_key.serialize_pem()),
        ("bearerToken", "token".into()),
        ("identity", sshd.new_identity("-t ed25519 -a 1", "open sesame")),
        ("password", "open sesame".into()),
        ("known_hosts", sshd.known_host("ed25519")),
    ]
    .map(|(key, value)| (key, from_windows(&value)));
    let secret = saved.each_ref().map(|(key, value)| (*key, value.as_str()));
    for url in [server.url(), sshd.url(&server.work_tree())] {
        send(request(&url, &secret, main_branch())).await.unwrap_or_else(|error| panic!("{url}: {error}"));
    }
}

#[tokio::test]
async fn cookies_are_sent_and_an_untrusted_server_is_accepted_only_on_request() {
    let ((server, _), kept) = (GitServer::start_with_tls(), Kept::default());
    let commit = server.commit(&[]);
    let trusting = |skips_verification| {
        let login = Login::Cookies(b"127.0.0.1\tFALSE\t/\tTRUE\t0\to\tgit-me=1\n".to_vec().into());
        let route = Route { skips_verification, ..Route::default() };
        let remote = Remote::parse(&server.url()).unwrap().with(login, route).unwrap();
        Request { remote, kept: kept.clone(), ..request(&server.url(), &[], Reference::Any("HEAD".into())) }
    };
    assert_eq!(send(trusting(true)).await.unwrap().unwrap().revision, commit);
    assert!(server.requests().iter().all(|request| request.cookie.as_deref() == Some("o=git-me=1")));
    assert!(failure(trusting(false)).await.contains("certificate"));
}
