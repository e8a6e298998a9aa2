//! libpq's `sslmode` values, as TLS settings.

use std::os::unix::fs::PermissionsExt;

use native_tls::{Certificate, Identity, TlsConnector, TlsConnectorBuilder};
use openssl::pkey::PKey;
use sqlfleet_core::failure::{Cause, Failure};
use sqlfleet_core::target::{ClientCertificate, Endpoint, SslMode};

/// Loading the system's certificates is slow, so build this once per server.
pub fn connector(endpoint: &Endpoint) -> Result<TlsConnector, Failure> {
    connector_with(endpoint, |_| {})
}

/// For a protocol that has demands of its own on TLS.
pub(crate) fn connector_with(
    endpoint: &Endpoint,
    adjust: impl FnOnce(&mut TlsConnectorBuilder),
) -> Result<TlsConnector, Failure> {
    let mut builder = TlsConnector::builder();
    adjust(&mut builder);
    builder.danger_accept_invalid_certs(!verifies_certificate(endpoint));
    builder.danger_accept_invalid_hostnames(endpoint.ssl_mode < SslMode::VerifyFull);
    if let Some(path) = &endpoint.ssl_root_cert {
        let unusable = |why: String| Failure::new(Cause::Tls, format!("sslrootcert {path} can't be used: {why}"));
        let pem = std::fs::read(path).map_err(|error| unusable(error.to_string()))?;
        let certificates = Certificate::stack_from_pem(&pem).map_err(|error| unusable(error.to_string()))?;
        if certificates.is_empty() {
            return Err(unusable("it holds no PEM certificate".to_owned()));
        }
        builder.disable_built_in_roots(true);
        for certificate in certificates {
            builder.add_root_certificate(certificate);
        }
    }
    if let Some(client) = &endpoint.client_certificate {
        builder.identity(client_identity(client)?);
    }
    builder.build().map_err(|error| Failure::new(Cause::Tls, error.to_string()))
}

fn client_identity(ClientCertificate { certificate, key }: &ClientCertificate) -> Result<Identity, Failure> {
    let unusable = |name: &str, path: &str, why: &dyn std::fmt::Display| {
        Failure::new(Cause::Tls, format!("{name} {path} can't be used: {why}"))
    };
    let chain = std::fs::read(certificate).map_err(|error| unusable("sslcert", certificate, &error))?;
    let pem = std::fs::read(key).map_err(|error| unusable("sslkey", key, &error))?;
    if std::fs::metadata(key).is_ok_and(|file| file.permissions().mode() & 0o007 != 0) {
        return Err(unusable("sslkey", key, &"everyone can read it; run chmod 600 on it"));
    }
    // Given no passphrase at all, OpenSSL would ask for one at the terminal.
    let pkcs8 = PKey::private_key_from_pem_passphrase(&pem, b"").and_then(|key| key.private_key_to_pem_pkcs8());
    let pkcs8 = pkcs8.map_err(|_| unusable("sslkey", key, &"it holds no PEM private key without a passphrase"))?;
    Identity::from_pkcs8(&chain, &pkcs8).map_err(|_| unusable("sslcert", certificate, &"it holds no PEM certificate"))
}

/// As in libpq, naming a root certificate makes even `require` check against it.
pub(crate) fn verifies_certificate(endpoint: &Endpoint) -> bool {
    endpoint.ssl_mode >= SslMode::VerifyCa || endpoint.ssl_root_cert.is_some()
}

pub(crate) fn handshake_failure(error: impl std::fmt::Display) -> Failure {
    Failure::new(Cause::Tls, format!("the TLS handshake failed: {error}")).with_hint(
        "name the server's certificate authority with ?sslrootcert=FILE, and use the host name that its certificate \
         holds; ?sslmode=require encrypts without checking",
    )
}

pub(crate) fn not_offered() -> Failure {
    Failure::new(Cause::Tls, "the server does not offer TLS")
        .with_hint("turn TLS on at the server, or add ?sslmode=disable if the network is trusted")
}
