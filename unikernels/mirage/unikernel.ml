open Lwt.Syntax

let port =
  let open Cmdliner in
  let parse s =
    match int_of_string_opt s with
    | Some port when port >= 1 && port <= 65535 -> Ok port
    | _ -> Error "expected a port from 1 to 65535"
  in
  let number = Arg.conv' (parse, Format.pp_print_int) in
  let doc = Arg.info ~docv:"PORT" ~doc:"The TCP port to serve on." [ "port" ] in
  Mirage_runtime.register_arg Arg.(value & opt number 8081 doc)

(* The timeout covers a whole request head, so trickling gains no time. *)
let timeout = Duration.of_sec 10

let home =
  {
    Http.status = `OK;
    headers = [ ("Content-Type", "text/html; charset=utf-8") ];
    body =
      {|<!doctype html>
<html lang="en">
<title>Hello from MirageOS</title>
<h1>Hello from MirageOS</h1>
<p>This page is served by a MirageOS unikernel, written in OCaml.</p>
</html>
|};
  }

let route { Http.meth; path; _ } =
  match (meth, path) with
  | ("GET" | "HEAD"), "/" -> home
  | ("GET" | "HEAD"), "/health" -> Http.text `OK "ok\n"
  | ("GET" | "HEAD"), _ -> Http.error `Not_found
  | _ -> Http.error ~headers:[ ("Allow", "GET, HEAD") ] `Method_not_allowed

module Make (Stack : Tcpip.Stack.V4V6) = struct
  let rec receive flow ~deadline input =
    match Http.parse input with
    | Request (request, rest) -> Lwt.return (`Request (request, rest))
    | Refused status -> Lwt.return (`Refuse status)
    | Incomplete -> (
        let read = Lwt.map Option.some (Stack.TCP.read flow) in
        let* event = Lwt.choose [ read; deadline ] in
        match event with
        | Some (Ok (`Data data)) ->
            receive flow ~deadline (input ^ Cstruct.to_string data)
        | Some (Ok `Eof | Error _) -> Lwt.return `Done
        (* An idle client could take a 408 for the answer to its next request. *)
        | None when input = "" -> Lwt.return `Done
        | None -> Lwt.return (`Refuse `Request_timeout))

  let send flow ?request response =
    Stack.TCP.write flow (Cstruct.of_string (Http.serialize ?request response))

  let rec serve flow input =
    let deadline = Lwt.map (fun () -> None) (Mirage_sleep.ns timeout) in
    let* received = receive flow ~deadline input in
    Lwt.cancel deadline;
    match received with
    | `Done -> Lwt.return_unit
    | `Refuse status -> Lwt.map ignore (send flow (Http.error status))
    | `Request (request, rest) ->
        let* sent = send flow ~request (route request) in
        if request.keep_alive && Result.is_ok sent then serve flow rest
        else Lwt.return_unit

  (* An exception that got out of here would end the whole unikernel. *)
  let accept flow =
    Lwt.catch
      (fun () ->
        Lwt.finalize (fun () -> serve flow "") (fun () -> Stack.TCP.close flow))
      (fun exn ->
        Logs.warn (fun m -> m "connection failed: %s" (Printexc.to_string exn));
        Lwt.return_unit)

  let start stack =
    let port = port () in
    Stack.TCP.listen (Stack.tcp stack) ~port accept;
    Logs.info (fun m -> m "serving HTTP on port %d" port);
    Stack.listen stack
end
