// What a driver's adapter gives the SDK.

export type DatabaseKind = 'postgres' | 'mysql';
export type SqlIsolation = 'read uncommitted' | 'read committed' | 'repeatable read' | 'serializable';
export type Parameter = string | Buffer | null;

/** A connection that the SDK has to itself. */
export interface Connection {
  /** Runs one of the SDK's own statements. Rows are arrays. */
  query(sql: string, values?: Parameter[]): Promise<{ rows: unknown[][]; affected: number }>;
  /** Gives it back to its pool, or else closes it. */
  release(reusable: boolean): void;
  /** Closes it in the middle of a statement. */
  interrupt(): void;
}

/** The way of the application's statements to their connection, on which the SDK sees each failure. */
export interface Gate {
  run<T>(sql: string, statement: (connection: Connection) => Promise<T>): Promise<T>;
  /** `run`, which also fails unless the statement has affected so many rows. */
  runCounted(rows: number, sql: string, statement: (connection: Connection) => Promise<number>): Promise<void>;
  /** Comes just before the savepoint that stands for a library's own transaction. */
  nest(): Nest;
}

/** A transaction within another. That cannot commit while this is open, or once it has undone statements that are not its own. */
export interface Nest {
  /** Whether none that began later is still open. */
  innermost(): boolean;
  /** Comes just before a rollback, with the number of statements that it has sent itself. */
  undo(own: number): void;
  end(): void;
}

/** A pool, under the name by which the nodes know its database. `Handle` is what the application runs its statements on. */
export interface Database<Handle> {
  readonly resource: string;
  readonly kind: DatabaseKind;
  /** Databases with the same pool and resource share a branch. */
  readonly pool: object;
  connect(): Promise<Connection>;
  handle(gate: Gate): Handle;
}
