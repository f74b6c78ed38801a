(* mirage >= 4.9.0 & < 5.0.0 *)

open Mirage

let main =
  let packages = [ package "cstruct"; package "duration"; package "logs" ] in
  main ~packages "Unikernel.Make" (stackv4v6 @-> job)

let () = register "hello" [ main $ generic_stackv4v6 default_network ]
