// One stored text. Where the browser forbids storage, it lasts until the page is left.

export function stored(storage, name) {
  const attempt = (use) => {
    try {
      return use(storage());
    } catch {
      return null;
    }
  };
  return {
    value: attempt((store) => store.getItem(name)) ?? "",
    set(value) {
      this.value = value;
      attempt((store) => (value ? store.setItem(name, value) : store.removeItem(name)));
    },
  };
}
