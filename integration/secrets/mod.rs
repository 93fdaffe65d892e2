//! Brokered secrets, rules on requests, and registries that only download.

mod clients;
mod consent;
mod guarantee;
mod load;
mod registries;
mod requests;
mod site;
mod swap;
