//! Ethernet addresses.

use core::{fmt, str::FromStr};

/// An Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mac(pub [u8; 6]);

/// Why some text is not the address of a network interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MacError {
    /// The text is not six pairs of hexadecimal digits.
    #[error("write six pairs of hex digits, such as 02:00:00:00:00:01")]
    Syntax,
    /// The address is multicast, or all zeroes.
    #[error("that is a multicast or all-zero address; start it with 02")]
    NotUnicast,
}

impl Mac {
    /// The broadcast address.
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// Makes any six bytes a locally administered unicast address.
    pub const fn local(mut bytes: [u8; 6]) -> Self {
        bytes[0] = (bytes[0] | 2) & !1;
        Self(bytes)
    }

    /// Whether this is a multicast or broadcast address.
    pub const fn is_multicast(self) -> bool {
        self.0[0] & 1 != 0
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

impl FromStr for Mac {
    type Err = MacError;

    fn from_str(text: &str) -> Result<Self, MacError> {
        let mut pairs = text.split([':', '-']);
        let mut mac = Self([0; 6]);
        for byte in &mut mac.0 {
            *byte = pairs
                .next()
                .filter(|pair| pair.len() == 2 && !pair.starts_with('+'))
                .and_then(|pair| u8::from_str_radix(pair, 16).ok())
                .ok_or(MacError::Syntax)?;
        }
        if pairs.next().is_some() {
            Err(MacError::Syntax)
        } else if mac.is_multicast() || mac.0 == [0; 6] {
            Err(MacError::NotUnicast)
        } else {
            Ok(mac)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_unicast_address_parses() {
        assert_eq!("02:AB:00:00:00:0f".parse(), Ok(Mac([2, 0xab, 0, 0, 0, 15])));
        for text in ["", "02:00", "02:00:00:00:00:01:02", "02:00:00:00:00:+1"] {
            assert_eq!(text.parse::<Mac>(), Err(MacError::Syntax), "{text}");
        }
        assert_eq!("01:00:5e:00:00:01".parse::<Mac>(), Err(MacError::NotUnicast));
    }
}
