// A named section, whose name lasts as long as a handle to it does.
#include "os/windows/system.h"

#include "os/lock.h"

namespace secheap::os {
namespace {

struct Child {
  ProcessKey key;
  HANDLE section = nullptr;
};

constinit Mutex children_mutex;
constinit Child children[256];

// Lets the owner, the system and administrators read. Only the maker's own handle can write.
struct ReadOnlyAccess {
  template <size_t kParts>
  struct Entry {
    ACE_HEADER header = {ACCESS_ALLOWED_ACE_TYPE, 0, sizeof(Entry)};
    ACCESS_MASK mask = FILE_MAP_READ | READ_CONTROL;
    BYTE revision = SID_REVISION;
    BYTE count = kParts;
    SID_IDENTIFIER_AUTHORITY authority;
    DWORD parts[kParts];
  };

  SECURITY_DESCRIPTOR_RELATIVE descriptor = {.Revision = SECURITY_DESCRIPTOR_REVISION,
                                             .Control = SE_SELF_RELATIVE | SE_DACL_PRESENT,
                                             .Dacl = sizeof descriptor};
  ACL list = {.AclRevision = ACL_REVISION,
              .AclSize = sizeof(ACL) + 2 * sizeof(Entry<1>) + sizeof(Entry<2>),
              .AceCount = 3};
  Entry<1> owner = {.authority = SECURITY_CREATOR_SID_AUTHORITY,
                    .parts = {SECURITY_CREATOR_OWNER_RIGHTS_RID}};
  Entry<1> system = {.authority = SECURITY_NT_AUTHORITY, .parts = {SECURITY_LOCAL_SYSTEM_RID}};
  Entry<2> administrators = {.authority = SECURITY_NT_AUTHORITY,
                             .parts = {SECURITY_BUILTIN_DOMAIN_RID, DOMAIN_ALIAS_RID_ADMINS}};
};

// The view, or null. A section that somebody else made first is never written to.
void* make_section(const ProcessKey& key, bool by_parent, size_t size, Handle& section) {
  Text<80> name;
  write_section_name(name << "Local\\", key, by_parent);
  wchar_t wide[80];
  to_wide(name.view(), wide, ARRAYSIZE(wide));
  ReadOnlyAccess access;
  SECURITY_ATTRIBUTES security = {sizeof security, &access, FALSE};
  section = Handle(
      CreateFileMappingW(INVALID_HANDLE_VALUE, &security, PAGE_READWRITE, 0, static_cast<DWORD>(size), wide));
  if (!section || GetLastError() == ERROR_ALREADY_EXISTS) return nullptr;
  return MapViewOfFile(section.get(), FILE_MAP_WRITE, 0, 0, size);
}

}  // namespace

void write_section_name(TextWriter& out, const ProcessKey& key, bool by_parent) {
  (out << (by_parent ? "SecHeap.Refusal." : "SecHeap.Status.")).decimal(key.pid) << '.';
  out.decimal(key.start);
}

void* share_memory(const ProcessKey& self, size_t size) {
  const KeepLastError keep;
  Handle section;
  void* view = make_section(self, false, size, section);
  if (view != nullptr) section.release();
  return view;
}

Sharing share_memory_again(void* /*memory*/, size_t /*size*/) { return Sharing::kWithParent; }

void set_record_locator(const void* /*memory*/) {}

void share_for_child(const ProcessKey& child, const void* contents, size_t size) {
  const KeepLastError keep;
  Handle section;
  auto* view = static_cast<char*>(make_section(child, true, size, section));
  if (view == nullptr) return;
  for (size_t i = size; i-- > 0;) view[i] = static_cast<const char*>(contents)[i];
  UnmapViewOfFile(view);

  const Lock lock(children_mutex);
  for (Child& slot : children) {
    if (slot.section != nullptr && key_of(slot.key.pid) == slot.key) continue;
    const Handle of_dead_child(slot.section);
    slot = {child, section.release()};
    return;
  }
}

std::span<char> open_shared_memory(std::string_view name) {
  const KeepLastError keep;
  wchar_t wide[80];
  to_wide(name, wide, ARRAYSIZE(wide));
  const Handle section(OpenFileMappingW(FILE_MAP_WRITE, FALSE, wide));
  void* view = section ? MapViewOfFile(section.get(), FILE_MAP_WRITE, 0, 0, 0) : nullptr;
  MEMORY_BASIC_INFORMATION region;
  if (view == nullptr || VirtualQuery(view, &region, sizeof region) == 0) return {};
  return {static_cast<char*>(view), region.RegionSize};
}

}  // namespace secheap::os
