//! Reads certificates and private keys from files, and decrypts the keys.

use std::path::Path;

use ::pem::Pem;
use aes::cipher::block_padding::Pkcs7;
use aes::cipher::{BlockModeDecrypt, KeyIvInit};
use md5::{Digest, Md5};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::parse_x509_certificate;

const WRONG_PASSPHRASE: &str = "the passphrase is wrong";

/// Reads a file's certificates. Fails if there is none, or if one does not parse.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    read(path, |file| {
        let found = blocks(file)?.into_iter().filter(|block| block.tag() == "CERTIFICATE");
        let found: Vec<CertificateDer> = found.map(|block| block.into_contents().into()).collect();
        match found.iter().position(|der| parse_x509_certificate(der).is_err()) {
            Some(index) => Err(format!("certificate {} is damaged", index + 1)),
            None if found.is_empty() => Err("there is no certificate in PEM form in the file".into()),
            None => Ok(found),
        }
    })
}

pub fn private_key(path: &Path, passphrase: Option<&str>) -> Result<PrivateKeyDer<'static>, String> {
    read(path, |file| {
        let passphrase = passphrase.ok_or("the key is encrypted, and no passphrase is set");
        let block = blocks(file)?.into_iter().find(|block| block.tag().ends_with("PRIVATE KEY"));
        let (der, message_if_invalid) = match &block {
            // This header has the cipher and IV of OpenSSL's old encryption, such as `AES-256-CBC,0A1B…`.
            Some(block) if let Some(dek_info) = block.headers().get("DEK-Info") => {
                (decrypt_legacy(dek_info, block.contents(), passphrase?)?, WRONG_PASSPHRASE)
            }
            Some(block) if block.tag().starts_with("ENCRYPTED") => {
                (decrypt_pkcs8(block.contents(), passphrase?)?, WRONG_PASSPHRASE)
            }
            Some(block) => (block.contents().to_vec(), "the key is damaged, or of an unknown kind"),
            None => (file.to_vec(), "there is no private key in it"),
        };
        Ok(PrivateKeyDer::try_from(der).map_err(|_| message_if_invalid)?)
    })
}

fn read<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T, String>) -> Result<T, String> {
    let parsed = crate::disk::read(path).map_err(|error| error.to_string()).and_then(|file| parse(&file));
    parsed.map_err(|reason| format!("cannot use {}: {reason}", path.display()))
}

/// Text around the blocks is ignored, and so is white space around a line.
fn blocks(file: &[u8]) -> Result<Vec<Pem>, String> {
    // The library treats everything above a blank line as headers, so only the last header may be followed by one.
    let text = String::from_utf8_lossy(file);
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let text =
        Vec::from_iter(lines.flat_map(|line| std::iter::once(line).chain(line.starts_with("DEK-Info:").then_some(""))))
            .join("\n");
    let blocks = ::pem::parse_many(&text).map_err(|_| "a PEM block in it is damaged")?;
    // The library skips a block that has no end, as in a file that is still being written.
    if blocks.len() < text.matches("-----BEGIN ").count() {
        return Err("it ends in the middle of a PEM block".into());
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

fn decrypt_legacy(dek_info: &str, encrypted: &[u8], passphrase: &str) -> Result<Vec<u8>, String> {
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

/// The key is a sequence of MD5 digests, each over the one before, the passphrase and the start of the IV.
fn decrypt_cbc<C: KeyIvInit + BlockModeDecrypt>(passphrase: &str, iv: &[u8], encrypted: &[u8]) -> Option<Vec<u8>> {
    let salted = [passphrase.as_bytes(), iv.get(..8)?].concat();
    let first = Md5::digest(&salted);
    let second = Md5::new().chain_update(first).chain_update(&salted).finalize();
    let key = [&first[..], &second[..]].concat();
    C::new_from_slices(&key[..C::key_size()], iv).ok()?.decrypt_padded_vec::<Pkcs7>(encrypted).ok()
}
