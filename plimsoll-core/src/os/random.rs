use crate::error::{Error, ErrorKind, Result};

/// 128 random bits, as hex digits.
pub fn random_id() -> Result<String> {
    let mut id = [0; 16];
    getrandom::fill(&mut id).map_err(|cause| {
        Error::new(ErrorKind::SetupFailed, format!("cannot draw an id: {cause}")).nothing_ran()
    })?;
    Ok(format!("{:032x}", u128::from_ne_bytes(id)))
}
