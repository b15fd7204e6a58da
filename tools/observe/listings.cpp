#include "tools/observe/listings.h"

#include "tools/observe/json.h"
#include "tools/observe/table.h"

namespace roced::tools {
namespace {

struct Column {
  const char *heading, *field;
};

std::string field_text(std::string_view field, const Json& value) {
  if (value.is_null()) return "-";
  if (value.is_boolean()) return value == true ? "yes" : "no";
  if (field.ends_with("qpn") || field.ends_with("psn")) return fmt::format("{:#08x}", value.get<uint32_t>());
  if (field == "failure")
    return fmt::format("{} ago: {} ({})", text(value["age"]), text(value["text"]), text(value["reason"]));
  return text(value);
}

void print_details(const Json& row) {
  for (const auto& [field, value] : row.items()) fmt::print("{:<22}{}\n", field, field_text(field, value));
  fmt::print("\n");
}

template <class Request>
void print_listing(ipc::Connection& daemon, const Filter& filter, Style style, std::initializer_list<Column> columns) {
  if (style == Style::kDetails) return for_each_row<Request>(daemon, filter, print_details);
  if (style == Style::kJson) {
    JsonList list;
    for_each_row<Request>(daemon, filter, [&](const Json& row) { list.add(row); });
    return list.finish();
  }
  Table::Row headings;
  for (const Column& column : columns) headings.emplace_back(column.heading);
  Table table(headings);
  for_each_row<Request>(daemon, filter, [&](const Json& row) {
    Table::Row cells;
    for (const Column& column : columns) cells.push_back(field_text(column.field, row.at(column.field)));
    table.add(std::move(cells));
  });
  table.print();
}

}  // namespace

void list_clients(ipc::Connection& daemon, const Filter& filter, Style style) {
  print_listing<ipc::ListClients>(daemon, filter, style,
                                  {{">CLIENT", "client"},
                                   {">PID", "pid"},
                                   {">UID", "uid"},
                                   {"PROCESS", "process"},
                                   {"KIND", "kind"},
                                   {"DEVICE", "device"},
                                   {">PDS", "pds"},
                                   {">KEYS", "keys"},
                                   {">CQS", "cqs"},
                                   {">SRQS", "srqs"},
                                   {">QPS", "qps"},
                                   {">QUEUE-BYTES", "queue_bytes"}});
}

void list_qps(ipc::Connection& daemon, const Filter& filter, Style style) {
  print_listing<ipc::ListQps>(daemon, filter, style,
                              {{"DEVICE", "device"},
                               {"QPN", "qpn"},
                               {"TYPE", "type"},
                               {"STATE", "state"},
                               {">PID", "pid"},
                               {"PROCESS", "process"},
                               {"PEER", "peer"},
                               {"PEER-QPN", "peer_qpn"},
                               {"SQ-PSN", "sq_psn"},
                               {"RQ-PSN", "rq_psn"},
                               {">RETRANS", "retransmits"},
                               {"LAST-FAILURE", "failure"}});
}

void list_cqs(ipc::Connection& daemon, const Filter& filter, Style style) {
  print_listing<ipc::ListCqs>(daemon, filter, style,
                              {{"DEVICE", "device"},
                               {">CQ", "cq"},
                               {">PID", "pid"},
                               {"PROCESS", "process"},
                               {">DEPTH", "depth"},
                               {">UNPOLLED", "unpolled"},
                               {">USERS", "users"},
                               {"CHANNEL", "has_channel"},
                               {"ARMED", "armed"},
                               {"OVERFLOWED", "overflowed"}});
}

void list_cm_ids(ipc::Connection& daemon, const Filter& filter, Style style) {
  print_listing<ipc::ListCmIds>(daemon, filter, style,
                                {{"DEVICE", "device"},
                                 {">ID", "id"},
                                 {"STATE", "state"},
                                 {"SPACE", "port_space"},
                                 {">PID", "pid"},
                                 {"PROCESS", "process"},
                                 {"ADDRESS", "address"},
                                 {">PORT", "port"},
                                 {"PEER", "peer"},
                                 {">PEER-PORT", "peer_port"},
                                 {"QPN", "qpn"},
                                 {"PEER-QPN", "peer_qpn"}});
}

}  // namespace roced::tools
