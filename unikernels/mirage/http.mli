(** Just enough HTTP/1.1 for a service that takes no request bodies. *)

type status =
  [ `OK
  | `Bad_request
  | `Not_found
  | `Method_not_allowed
  | `Request_timeout
  | `Head_too_large ]

type request = {
  meth : string;
  path : string;  (** Without the query, and not percent-decoded. *)
  keep_alive : bool;  (** Whether another request may follow this one. *)
}

type response = {
  status : status;
  headers : (string * string) list;
  body : string;
}

type parsed =
  | Incomplete
  | Refused of status
  | Request of request * string  (** With the input that follows it. *)

val parse : string -> parsed
(** [parse input] reads the request at the start of [input]. It is never
    [Incomplete] for 8 KiB or more, which bounds what a caller has to buffer. *)

val text : ?headers:(string * string) list -> status -> string -> response
(** [text status body] is a plain text response. *)

val error : ?headers:(string * string) list -> status -> response
(** [error status] says no more than the status, so no client's text is ever
    sent back. *)

val serialize : ?request:request -> response -> string
(** [serialize ~request response] is the answer to [request]. Without a request
    it announces that the connection closes. *)
