//! PCI addresses.

use std::{fmt, str::FromStr};

/// The address of a PCI function, as in `0000:01:00.0`. The domain may be left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PciAddress([u32; 4]);

/// Some text is not a PCI address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("write a PCI address such as 0000:01:00.0, as `pinnace nic list` shows it")]
pub struct AddressError;

impl FromStr for PciAddress {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let number = |digits: &str, most| {
            u32::from_str_radix(digits, 16)
                .ok()
                .filter(|&it| it <= most && !digits.starts_with('+'))
        };
        let parse = || {
            let (rest, function) = text.rsplit_once('.')?;
            let (rest, device) = rest.rsplit_once(':')?;
            let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
            Some([
                number(domain, u32::MAX)?,
                number(bus, 0xff)?,
                number(device, 0x1f)?,
                number(function, 7)?,
            ])
        };
        parse().map(Self).ok_or(AddressError)
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [domain, bus, device, function] = self.0;
        write!(out, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_lspci_or_the_kernel_writes_it() {
        for text in ["0000:af:00.1", "AF:00.1", "0:af:0.1"] {
            assert_eq!(text.parse::<PciAddress>().unwrap().to_string(), "0000:af:00.1");
        }
        for text in
            ["", "eth0", "af:00", "af:20.0", "af:00.8", "0:0:af:00.1", "../af:00.1", "+1:00.0"]
        {
            assert_eq!(text.parse::<PciAddress>(), Err(AddressError), "{text}");
        }
    }
}
