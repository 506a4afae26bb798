//! Reads certificates and private keys from files, and decrypts the keys.

use std::path::Path;

use aes::cipher::block_padding::Pkcs7;
use aes::cipher::{BlockModeDecrypt, KeyIvInit};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::parse_x509_certificate;

const WRONG_PASSPHRASE: &str = "the passphrase is wrong";

/// What stands between a `BEGIN` and an `END` line.
struct Block {
    label: String,
    /// The cipher and IV of OpenSSL's old encryption, such as `AES-256-CBC,0A1B…`.
    dek_info: Option<String>,
    bytes: Vec<u8>,
}

/// At least one certificate, each of which parses.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    read(path, |file| {
        let found = blocks(file)?.into_iter().filter(|block| block.label == "CERTIFICATE");
        let found: Vec<CertificateDer> = found.map(|block| block.bytes.into()).collect();
        match found.iter().position(|der| parse_x509_certificate(der).is_err()) {
            Some(index) => Err(format!("certificate {} is damaged", index + 1)),
            None if found.is_empty() => Err("there is no certificate in PEM form in it".into()),
            None => Ok(found),
        }
    })
}

pub fn private_key(path: &Path, passphrase: Option<&str>) -> Result<PrivateKeyDer<'static>, String> {
    read(path, |file| {
        let passphrase = passphrase.ok_or("the key is encrypted, and no passphrase is set");
        let block = blocks(file)?.into_iter().find(|block| block.label.ends_with("PRIVATE KEY"));
        let (der, complaint) = match block {
            Some(Block { dek_info: Some(info), bytes, .. }) => {
                (decrypt_old(&info, &bytes, passphrase?)?, WRONG_PASSPHRASE)
            }
            Some(Block { label, bytes, .. }) if label.starts_with("ENCRYPTED") => {
                (decrypt_pkcs8(&bytes, passphrase?)?, WRONG_PASSPHRASE)
            }
            Some(block) => (block.bytes, "the key is damaged, or of an unknown kind"),
            None => (file.to_vec(), "there is no private key in it"),
        };
        Ok(PrivateKeyDer::try_from(der).map_err(|_| complaint)?)
    })
}

fn read<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T, String>) -> Result<T, String> {
    let parsed = crate::disk::read(path).map_err(|error| error.to_string()).and_then(|file| parse(&file));
    parsed.map_err(|reason| format!("cannot use {}: {reason}", path.display()))
}

/// Text around the blocks is ignored, and so are blanks around a line.
fn blocks(file: &[u8]) -> Result<Vec<Block>, String> {
    let text = String::from_utf8_lossy(file);
    let mut blocks = Vec::new();
    for rest in text.split("-----BEGIN ").skip(1) {
        let parts = rest.split_once("-----END ").and_then(|(inside, _)| inside.split_once("-----"));
        let (label, body) = parts.ok_or("it ends in the middle of a PEM block")?;
        let lines = body.lines().map(str::trim);
        let dek_info = lines.clone().find_map(|line| Some(line.strip_prefix("DEK-Info:")?.trim().to_owned()));
        let base64: String = lines.filter(|line| !line.contains(':')).flat_map(str::split_whitespace).collect();
        let bytes = BASE64_STANDARD.decode(base64).map_err(|_| "a PEM block in it is damaged")?;
        blocks.push(Block { label: label.into(), dek_info, bytes });
    }
    Ok(blocks)
}

fn unknown_encryption() -> String {
    "the key's encryption is not supported; convert it with `openssl pkcs8 -topk8 -v2 aes256`".into()
}

fn decrypt_pkcs8(der: &[u8], passphrase: &str) -> Result<Vec<u8>, String> {
    let info = EncryptedPrivateKeyInfoRef::try_from(der).ok();
    let info = info.filter(|info| info.encryption_algorithm.pbes2().is_some()).ok_or_else(unknown_encryption)?;
    Ok(info.decrypt(passphrase).map_err(|_| WRONG_PASSPHRASE)?.as_bytes().to_vec())
}

fn decrypt_old(dek_info: &str, encrypted: &[u8], passphrase: &str) -> Result<Vec<u8>, String> {
    let (cipher, iv) = dek_info.split_once(',').ok_or_else(unknown_encryption)?;
    let iv = (0..iv.len()).step_by(2).map(|at| u8::from_str_radix(iv.get(at..at + 2)?, 16).ok());
    let iv: Vec<u8> = iv.collect::<Option<_>>().ok_or_else(unknown_encryption)?;
    let decrypt = match cipher.to_ascii_uppercase().as_str() {
        "AES-128-CBC" => decrypt_cbc::<cbc::Decryptor<aes::Aes128>>,
        "AES-192-CBC" => decrypt_cbc::<cbc::Decryptor<aes::Aes192>>,
        "AES-256-CBC" => decrypt_cbc::<cbc::Decryptor<aes::Aes256>>,
        "DES-EDE3-CBC" => decrypt_cbc::<cbc::Decryptor<des::TdesEde3>>,
        _ => return Err(unknown_encryption()),
    };
    Ok(decrypt(passphrase, &iv, encrypted).ok_or(WRONG_PASSPHRASE)?)
}

/// The key is a run of MD5 digests, each over the one before, the passphrase and the start of the IV.
fn decrypt_cbc<C: KeyIvInit + BlockModeDecrypt>(passphrase: &str, iv: &[u8], encrypted: &[u8]) -> Option<Vec<u8>> {
    let salted = [passphrase.as_bytes(), iv.get(..8)?].concat();
    let first = Md5::digest(&salted);
    let second = Md5::new().chain_update(first).chain_update(&salted).finalize();
    let key = [&first[..], &second[..]].concat();
    C::new_from_slices(&key[..C::key_size()], iv).ok()?.decrypt_padded_vec::<Pkcs7>(encrypted).ok()
}
