//! The switch with frames in and frames out.

#![cfg(test)]

mod bed;
mod flows;
mod fragments;
mod frames;
mod hostile;
mod limits;
mod link_layer;
mod reference;
