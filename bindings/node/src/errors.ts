/** The stable names that the command's JSON also uses. A later release may add more. */
export type ErrorKind =
  | "invalid_request"
  | "floor_not_met"
  | "unsupported"
  | "unavailable"
  | "setup_failed"
  | "program_not_found"
  | "program_not_executable"
  | "file_transfer"
  | "closed"
  | "capacity"
  | "not_allowed"
  | "not_accepted"
  | "audit_failed"
  | "not_verified"
  | "connection_refused"
  | "timed_out"
  | (string & {});

/** A backend that did not get a request, and why. */
export interface PassedOver {
  backend: string;
  reason: string;
}

/** @internal */
export interface ErrorRecord {
  kind: ErrorKind;
  message: string;
  may_have_run: boolean;
  passed_over: PassedOver[];
  code: string | null;
}

/** Something went wrong with Plimsoll or with the request. What the code does, timeouts included, is a result instead. */
export class PlimsollError extends Error {
  readonly kind: ErrorKind;
  /** Whether the call may have started the code. If not, a retry is safe. */
  readonly mayHaveRun: boolean;
  /** For a refusal: each backend that was considered. */
  readonly passedOver: readonly PassedOver[];
  /** For a file or a port: the code that Node would give, such as `ENOENT`. */
  readonly code: string | undefined;
  /** For a file: the path that was given. */
  readonly path: string | undefined;

  /** @internal */
  constructor(record: ErrorRecord, path?: string) {
    super(record.message);
    this.kind = record.kind;
    this.mayHaveRun = record.may_have_run;
    this.passedOver = record.passed_over;
    this.code = record.code ?? undefined;
    this.path = path;
  }
}

PlimsollError.prototype.name = "PlimsollError";
