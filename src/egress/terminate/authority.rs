//! The certificate authority of one run. Its key is never written anywhere.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::digest::random_hex;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// The longest that clients accept of a server's certificate.
const DAYS_VALID: u32 = 396;

/// Its key and certificate are made when they are first needed.
#[derive(Default)]
pub struct Authority(OnceLock<Keys>);

struct Keys {
    certificate: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// As DER.
    pub fn certificate(&self) -> io::Result<&[u8]> {
        Ok(&self.keys()?.certificate)
    }

    fn keys(&self) -> io::Result<&Keys> {
        if let Some(keys) = self.0.get() {
            return Ok(keys);
        }
        // Clients choose a root by its name, and may hold another run's too.
        let mut params = params(Vec::new(), &format!("Pinfold run {}", random_hex::<8>()))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = new_key()?;
        let certificate = params.self_signed(&key).map_err(io::Error::other)?.into();
        Ok(self.0.get_or_init(|| Keys { certificate, issuer: Issuer::new(params, key) }))
    }

    /// A server's certificate for these names and addresses.
    pub(super) fn issue(&self, names: Vec<String>) -> io::Result<Arc<CertifiedKey>> {
        let mut params = params(names, "Pinfold relay")?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.keys()?.issuer).map_err(io::Error::other)?;
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let key = rustls::crypto::ring::sign::any_ecdsa_type(&key).map_err(io::Error::other)?;
        Ok(Arc::new(CertifiedKey::new(vec![certificate.into()], key)))
    }
}

/// Every client takes this curve, and it is ten times as quick as rcgen's own choice.
fn new_key() -> io::Result<KeyPair> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(io::Error::other)
}

fn params(names: Vec<String>, subject: &str) -> io::Result<CertificateParams> {
    let mut params = CertificateParams::new(names).map_err(io::Error::other)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = params.not_before + DAY * DAYS_VALID;
    // Python 3.13 refuses a certificate without it.
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}
