#include "agent/transport/grpc/standard_messages.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/unknown_field_set.h>

#include <map>
#include <vector>

#include "agent/base/status.h"
#include "kvferry/v1/agent.pb.h"
#include "kvferry/v1/monitor.pb.h"

namespace kvferry::transport {
namespace {

namespace protobuf = google::protobuf;

// Field numbers of a reflection request, and then of its response.
enum Question {
  kHost = 1,
  kFileByName = 3,
  kFileOfSymbol = 4,
  kFileOfExtension = 5,
  kExtensionsOfType = 6,
  kListServices = 7,
};
enum Answer {
  kValidHost = 1,
  kOriginalRequest = 2,
  kFiles = 4,
  kExtensions = 5,
  kServices = 6,
  kError = 7,
};

constexpr char kHealthFile[] = R"(
  name: "grpc/health/v1/health.proto"
  package: "grpc.health.v1"
  syntax: "proto3"
  message_type {
    name: "HealthCheckRequest"
    field { name: "service" number: 1 type: TYPE_STRING }
  }
  message_type {
    name: "HealthCheckResponse"
    field { name: "status" number: 1 type_name: "ServingStatus" }
    enum_type {
      name: "ServingStatus"
      value { name: "UNKNOWN" number: 0 }
      value { name: "SERVING" number: 1 }
      value { name: "NOT_SERVING" number: 2 }
      value { name: "SERVICE_UNKNOWN" number: 3 }
    }
  }
  service {
    name: "Health"
    method {
      name: "Check"
      input_type: "HealthCheckRequest"
      output_type: "HealthCheckResponse"
    }
    method {
      name: "Watch"
      input_type: "HealthCheckRequest"
      output_type: "HealthCheckResponse"
      server_streaming: true
    }
  }
)";

// No file imports another, so each is a whole answer.
struct Schema {
  static const Schema& Get() {
    static const Schema* const schema = new Schema;
    return *schema;
  }

  Schema() {
    std::vector<protobuf::FileDescriptorProto> protos(3);
    protobuf::TextFormat::ParseFromString(kHealthFile, protos.data());
    v1::Frame::descriptor()->file()->CopyTo(&protos[1]);
    v1::Host::descriptor()->file()->CopyTo(&protos[2]);
    for (const auto& proto : protos) files.push_back(pool.BuildFile(proto));
  }

  protobuf::DescriptorPool pool;
  std::vector<const protobuf::FileDescriptor*> files;
};

std::string Encode(const protobuf::UnknownFieldSet& fields) {
  std::string bytes;
  fields.SerializeToString(&bytes);
  return bytes;
}

// Serialized fields can be joined into a message.
std::string BytesField(int number, const std::string& bytes) {
  protobuf::UnknownFieldSet fields;
  fields.AddLengthDelimited(number, bytes);
  return Encode(fields);
}

std::string NumberField(int number, uint64_t value) {
  protobuf::UnknownFieldSet fields;
  fields.AddVarint(number, value);
  return Encode(fields);
}

// The last value of each field that is a string or a message.
absl::StatusOr<std::map<int, std::string>> Decode(const std::string& bytes) {
  protobuf::UnknownFieldSet fields;
  if (!fields.ParseFromString(bytes))
    return Invalid("the request is malformed");
  std::map<int, std::string> values;
  for (int i = 0; i < fields.field_count(); ++i) {
    const protobuf::UnknownField& field = fields.field(i);
    if (field.type() == protobuf::UnknownField::TYPE_LENGTH_DELIMITED) {
      values[field.number()] = field.length_delimited();
    }
  }
  return values;
}

std::string ErrorField(absl::StatusCode code, const std::string& message) {
  return BytesField(
      kError, NumberField(1, static_cast<int>(code)) + BytesField(2, message));
}

std::string FileField(const protobuf::FileDescriptor* file) {
  if (file == nullptr) {
    return ErrorField(absl::StatusCode::kNotFound, "there is no such name");
  }
  protobuf::FileDescriptorProto proto;
  file->CopyTo(&proto);
  file->CopyJsonNameTo(&proto);
  return BytesField(kFiles, BytesField(1, proto.SerializeAsString()));
}

std::string AnswerField(const std::map<int, std::string>& request) {
  const Schema& schema = Schema::Get();
  for (const auto& [question, name] : request) {
    switch (question) {
      case kFileByName:
        return FileField(schema.pool.FindFileByName(name));
      case kFileOfSymbol:
        return FileField(schema.pool.FindFileContainingSymbol(name));
      case kFileOfExtension:
        return FileField(nullptr);
      case kExtensionsOfType:
        return schema.pool.FindMessageTypeByName(name) == nullptr
                   ? FileField(nullptr)
                   : BytesField(kExtensions, BytesField(1, name));
      case kListServices: {
        std::string services;
        for (const protobuf::FileDescriptor* file : schema.files) {
          services += BytesField(
              1, BytesField(1, std::string(file->service(0)->full_name())));
        }
        return BytesField(kServices, services);
      }
      default:
        break;
    }
  }
  return ErrorField(absl::StatusCode::kInvalidArgument, "it asks for nothing");
}

}  // namespace

absl::StatusOr<std::string> HealthRequestService(const std::string& request) {
  KVFERRY_ASSIGN_OR_RETURN(auto fields, Decode(request));
  return fields[1];
}

std::string HealthResponse(Health health) {
  return NumberField(1, static_cast<int>(health));
}

absl::StatusOr<std::string> ReflectionResponse(const std::string& request) {
  KVFERRY_ASSIGN_OR_RETURN(auto fields, Decode(request));
  const std::string host = fields[kHost];
  return BytesField(kValidHost, host) + BytesField(kOriginalRequest, request) +
         AnswerField(fields);
}

}  // namespace kvferry::transport
