type status =
  [ `OK
  | `Bad_request
  | `Not_found
  | `Method_not_allowed
  | `Request_timeout
  | `Head_too_large ]

type request = { meth : string; path : string; keep_alive : bool }

type response = {
  status : status;
  headers : (string * string) list;
  body : string;
}

type parsed = Incomplete | Refused of status | Request of request * string

let max_head = 8192
let ( let* ) = Option.bind
let from i s = String.sub s i (String.length s - i)
let before c s = List.hd (String.split_on_char c s)
let is_control c = (c < ' ' && c <> '\t') || c = '\127'

let is_token s =
  let allowed = function
    | 'a' .. 'z' | 'A' .. 'Z' | '0' .. '9' -> true
    | c -> String.contains "!#$%&'*+-.^_`|~" c
  in
  s <> "" && String.for_all allowed s

(* A header's name must be a token, which also rules out folded lines. *)
let header line =
  let* colon = String.index_opt line ':' in
  let name = String.sub line 0 colon in
  if is_token name then
    Some (String.lowercase_ascii name, String.trim (from (colon + 1) line))
  else None

(* Servers must also accept a target in absolute form. *)
let path_of target =
  match String.split_on_char '/' (before '?' target) with
  | "" :: (_ :: _ as segments) | ("http:" | "https:") :: "" :: _ :: segments ->
      Some ("/" ^ String.concat "/" segments)
  | _ -> None

let request_of first lines =
  let headers = List.filter_map header lines in
  let values name =
    List.filter_map (fun (n, v) -> if n = name then Some v else None) headers
  in
  let* meth, target, http_1_1 =
    match (String.split_on_char ' ' first, values "host") with
    | [ meth; target; "HTTP/1.1" ], [ _ ] -> Some (meth, target, true)
    | [ meth; target; "HTTP/1.0" ], ([] | [ _ ]) -> Some (meth, target, false)
    | _ -> None
  in
  let* path = path_of target in
  let asks_to_close =
    List.concat_map (String.split_on_char ',') (values "connection")
    |> List.exists (fun v -> String.lowercase_ascii (String.trim v) = "close")
  in
  (* A body is never read, so it must not be taken for the next request. *)
  let has_body =
    values "transfer-encoding" <> []
    || List.exists (( <> ) "0") (values "content-length")
  in
  let keep_alive = http_1_1 && not (asks_to_close || has_body) in
  if is_token meth && List.compare_lengths headers lines = 0 then
    Some { meth; path; keep_alive }
  else None

let parse input =
  let rec scan lines start =
    match String.index_from_opt input start '\n' with
    | None when String.length input < max_head -> Incomplete
    | Some stop when stop < max_head ->
        let cr = stop > start && input.[stop - 1] = '\r' in
        let line = String.sub input start (stop - start - Bool.to_int cr) in
        if String.exists is_control line then Refused `Bad_request
        else if line <> "" then scan (line :: lines) (stop + 1)
        else finish (List.rev lines) (stop + 1)
    | _ -> Refused `Head_too_large
  and finish lines next =
    match lines with
    (* Some clients send an empty line between requests. *)
    | [] -> scan [] next
    | first :: headers -> (
        match request_of first headers with
        | Some request -> Request (request, from next input)
        | None -> Refused `Bad_request)
  in
  scan [] 0

let status_line = function
  | `OK -> "200 OK"
  | `Bad_request -> "400 Bad Request"
  | `Not_found -> "404 Not Found"
  | `Method_not_allowed -> "405 Method Not Allowed"
  | `Request_timeout -> "408 Request Timeout"
  | `Head_too_large -> "431 Request Header Fields Too Large"

let text ?(headers = []) status body =
  let headers = ("Content-Type", "text/plain; charset=utf-8") :: headers in
  { status; headers; body }

let error ?headers status = text ?headers status (status_line status ^ "\n")

let serialize ?request { status; headers; body } =
  let keep_alive, head_only =
    match request with
    | Some { keep_alive; meth; _ } -> (keep_alive, meth = "HEAD")
    | None -> (false, false)
  in
  let length = ("Content-Length", string_of_int (String.length body)) in
  let close = if keep_alive then [] else [ ("Connection", "close") ] in
  let line (name, value) = name ^ ": " ^ value ^ "\r\n" in
  Printf.sprintf "HTTP/1.1 %s\r\n%s\r\n%s" (status_line status)
    (String.concat "" (List.map line (headers @ (length :: close))))
    (if head_only then "" else body)
