// What the console reads of the HTTP API's answers. A time is milliseconds since the Unix epoch.

export interface List<T> {
  items: T[];
  next: string | null;
  total?: number;
}

export interface Node {
  node: string;
  role: "active" | "standby" | "waiting";
  active_node: string | null;
  store: "rocksdb" | "postgres";
  store_name: string | null;
}

export interface Depths {
  total: number;
  ready: number;
  in_flight: number;
  retrying: number;
  held: number;
  scheduled: number;
}

export interface Counters {
  enqueued: number;
  delivered: number;
  redelivered: number;
  acknowledged: number;
  dead_lettered: number;
}

export interface Overview {
  version: string;
  user: string | null;
  publishers_blocked: string | null;
  now: number;
  timezone: string;
  queues: number;
  queues_needing_attention: number;
  dead_letters: number;
  connections: number;
  consumers: number;
  jobs: number;
  stopped_connectors: number;
  messages: Depths;
  counters: Counters;
}

export interface Queue {
  name: string;
  kind: "queue" | "dead-letters" | "subscription" | "temporary";
  paused: boolean;
  messages: Depths;
  bytes: number;
  consumers: number;
  oldest_at: number | null;
  counters: Counters;
  rights: { send: boolean; receive: boolean; manage: boolean };
}

export interface QueueDetails extends Queue {
  now: number;
  through: string;
  why_stalled: string | null;
  blocked_by: string | null;
  waits_for_forwarder: string | null;
  settings: { key: string; value: string; source: string }[];
  consumer_list: Consumer[];
}

export type State = "scheduled" | "ready" | "in-flight" | "retrying" | "held" | "done";

export interface Message {
  id: string;
  state: State;
  attempts: number;
  message_id: string;
  destination: string;
  enqueued_at: number;
  due_at: number | null;
  expires_at: number | null;
  last_error: string | null;
  dead_letter_of: string | null;
  editable: boolean;
  persistent: boolean;
  priority: number;
  content_type: string | null;
  body_kind: "empty" | "text" | "binary" | "structured";
  size: number;
  preview: string | null;
  headers: Record<string, unknown>;
  properties: Record<string, unknown>;
}

export interface MessageDetails extends Message {
  etag: string;
  protocol: string;
  annotations: Record<string, unknown>;
  history: { at: number; event: string; by: string | null; detail: string | null }[];
}

export interface Sent {
  id: string | null;
  job_id: string | null;
  duplicate: boolean;
  routed: boolean;
}

export interface Progress {
  count: number;
  done: boolean;
  forbidden: number;
  through?: string;
  error?: string;
}

export interface Job {
  id: string;
  destinations: string[];
  due_at: number;
  paused: boolean;
  schedule: Record<string, string>;
  description: string | null;
  repeats_left: number | null;
  error: string | null;
  message: Message;
}

export interface JobDetails extends Job {
  upcoming: number[];
  recent: { at: number; due_at: number; late_ms: number; queues: string[] }[];
}

export interface CronPreview {
  description: string;
  timezone: string;
  upcoming: number[];
  upcoming_local: string[];
}

export interface Connection {
  id: string;
  protocol: string;
  peer: string;
  user: string | null;
  client_id: string | null;
  name: string | null;
  connected_at: number;
}

export interface Consumer {
  id: string;
  queue: string;
  client: string;
  selector: string | null;
  in_flight: number;
  prefetch: number | null;
  why_idle: string | null;
  manageable: boolean;
}

export interface Subscription {
  queue: string;
  durable: boolean;
  shared: boolean;
  sources: string[];
  selector: string | null;
  messages: number;
  consumers: number;
}

export interface Exchange {
  name: string;
  kind: string;
  delayed: boolean;
  durable: boolean;
  auto_delete: boolean;
  internal: boolean;
  alternate: string | null;
}

export interface Binding {
  exchange: string;
  key: string;
  target: string;
  target_kind: "queue" | "exchange";
  arguments: Record<string, unknown>;
}

export interface Connector {
  name: string;
  kind: "forwarder" | "file_source" | "alert";
  queue: string | null;
  source: string;
  target: string;
  active: boolean;
  state: "running" | "waiting" | "retrying" | "inactive" | "stopped";
  reason: string;
  next_run_at: number | null;
  last_error: string | null;
  last_error_at: number | null;
  counters: { messages: number; failures: number; given_up: number; files: number };
  manageable: boolean;
}

declare global {
  interface JSON {
    rawJSON?(text: string): object;
  }
}
